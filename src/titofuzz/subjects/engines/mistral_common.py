"""The mistral-common package, which builds ids without a template."""

import copy
from contextlib import suppress
from difflib import SequenceMatcher
from importlib.metadata import version
from importlib.resources import files
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from titofuzz.data.engine_choice import MISTRAL_COMMON
from titofuzz.data.messages import make_call, make_result, say
from titofuzz.errors import first_line
from titofuzz.subjects.engines.protocol import SAMPLE_TEXT, Engine, EngineError, Prompt, Request, spells_sample

_FILES = ("tekken*.json", "*.model.v*")


class MistralCommon(Engine):
    name = MISTRAL_COMMON

    def __init__(self, tokenizer: Any, file: Path | None, folder: Path | None) -> None:
        """Without `file` it takes one from the model's folder, or else the best of those that the package ships."""
        if not find_spec("mistral_common"):
            raise EngineError("mistral-common is not installed: pip install 'mistral-common[sentencepiece]'")
        file = file or next((it for pattern in _FILES for it in sorted(folder.glob(pattern) if folder else ())), None)
        file = file or _shipped_file(tokenizer)
        self._encoder = _load(file)
        if not _shares_vocabulary(self._encoder, tokenizer):
            raise EngineError(f"{file.name} has another vocabulary than the model")
        self.version = f"{version(MISTRAL_COMMON)} with {file.name}"

    def prompt(self, request: Request) -> Prompt:
        return _encode(self._encoder, request)


def _encode(encoder: Any, request: Request) -> Prompt:
    from mistral_common.protocol.instruct.request import ChatCompletionRequest

    request = copy.deepcopy(request)
    try:
        parsed = ChatCompletionRequest.from_openai(request["messages"], request.get("tools"))
        return Prompt(ids=encoder.encode_chat_completion(parsed).tokens)
    except Exception as error:  # It refuses with its own exceptions, pydantic's and plain assertions.
        return Prompt(error=f"{type(error).__name__}: {error}")


def _load(file: Path) -> Any:
    from mistral_common.tokens.tokenizers.mistral import MistralTokenizer

    if not file.is_file():
        raise EngineError(f"no such tokenizer file: {file}")
    try:
        return MistralTokenizer.from_file(file)
    except Exception as error:
        raise EngineError(f"mistral-common cannot load {file.name}: {first_line(error)}") from None


def _shares_vocabulary(encoder: Any, tokenizer: Any) -> bool:
    ids = encoder.instruct_tokenizer.tokenizer.encode(SAMPLE_TEXT, bos=False, eos=False)
    return spells_sample(tokenizer, ids)


def _shipped_file(tokenizer: Any) -> Path:
    """Several versions of the format share a vocabulary. They are told apart by a system text and a tool call."""
    call = make_call("f", {})
    chats = [[say("system", "a"), say("user", "b")], [say("user", "a"), say("assistant", "", tool_calls=[call])]]
    chats[1].append(make_result(call, "4"))

    def agreement(file: Path) -> float:
        total = 0.0
        for chat in chats:
            with suppress(Exception):  # A template may refuse either.
                ours = tokenizer.apply_chat_template(chat, add_generation_prompt=True, return_dict=False)
                total += SequenceMatcher(None, ours, _encode(shipped[file], {"messages": chat}).ids or []).ratio()
        return total

    shipped = {file: _load(file) for file in sorted(Path(str(files("mistral_common") / "data")).glob(_FILES[1]))}
    fitting = [file for file, encoder in shipped.items() if _shares_vocabulary(encoder, tokenizer)]
    if not fitting:
        raise EngineError("the model has no tekken.json or tokenizer.model.v*; give one as mistral-common=FILE")
    return max(fitting, key=agreement)
