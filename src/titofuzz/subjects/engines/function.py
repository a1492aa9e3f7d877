"""An engine of the user's own: a function of `(tokenizer, request)`."""

import copy
from collections.abc import Callable
from typing import Any

from titofuzz.errors import first_line
from titofuzz.subjects.engines.protocol import Engine, EngineError, Prompt, Request, is_id_list
from titofuzz.subjects.guard import CALL_SECONDS, time_limit


class FunctionEngine(Engine):
    def __init__(self, name: str, function: Callable[..., Any], tokenizer: Any) -> None:
        self.name, self._function, self._tokenizer = name, function, tokenizer

    def prompt(self, request: Request) -> Prompt:
        with time_limit(CALL_SECONDS, self.name):
            try:
                result = self._function(self._tokenizer, copy.deepcopy(request))
            except OSError as error:  # Its server is out of reach. The message may hold an address with a key in it.
                raise EngineError(f"{self.name} could not reach its engine: {type(error).__name__}") from None
            except (Exception, SystemExit) as error:
                return Prompt(error=f"{type(error).__name__}: {first_line(error)}")
        if isinstance(result, str):
            return Prompt(text=result)
        ids = result.tolist() if hasattr(result, "tolist") else list(result) if isinstance(result, tuple) else result
        if not is_id_list(ids):
            raise EngineError(f"{self.name} should return a text or a list of ids, not this {type(result).__name__}")
        return Prompt(ids=ids)
