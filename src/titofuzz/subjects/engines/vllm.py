"""The user's vLLM server, through its render endpoints, which need no GPU and generate nothing."""

from typing import Any

from titofuzz.data.engine_choice import VLLM
from titofuzz.subjects.engines.http import Client
from titofuzz.subjects.engines.protocol import (
    SAMPLE_TEXT,
    Engine,
    EngineError,
    Prompt,
    Request,
    is_id_list,
    spells_sample,
)

# `/tokenize` takes messages too, but prepares them differently from a real completion: it drops their reasoning.
_RENDER = "/v1/chat/completions/render"
_ADVICE = "start it with `vllm launch render MODEL`, or `vllm serve MODEL --enable-scale-out`"


class Vllm(Engine):
    name = VLLM
    flags = {  # noqa: RUF012
        "variable": "--default-chat-template-kwargs {json}",
        "text-to-parts": "--chat-template-content-format string",
        "parts-joined": "--chat-template-content-format openai",
    }

    def __init__(self, url: str, tokenizer: Any) -> None:
        self._client = Client(self.name, url, "VLLM_API_KEY", _ADVICE)
        try:
            served = self._client.fetch("/v1/models")["data"][0]
            self._model, self.max_tokens = {"model": str(served["id"])}, int(served.get("max_model_len") or 0) or None
        except (LookupError, TypeError, ValueError):
            raise self._client.unexpected("/v1/models") from None
        self.version = str(self._client.fetch("/version").get("version", ""))[:40]
        theirs = self._client.fetch("/tokenize", self._model | {"prompt": SAMPLE_TEXT, "add_special_tokens": False})
        if not is_id_list(theirs.get("tokens")):
            raise self._client.unexpected("/tokenize")
        if not spells_sample(tokenizer, theirs["tokens"]):
            raise EngineError(f"vllm at {self._client.url} serves {self._model['model']}, which has another vocabulary")

    def prompt(self, request: Request) -> Prompt:
        answer = self._client.send(_RENDER, self._model | request)
        if answer.error:
            return Prompt(error=answer.error)
        if not is_id_list(answer.body.get("token_ids")):
            raise self._client.unexpected(_RENDER)
        return Prompt(ids=answer.body["token_ids"])

    def commands(self, request: Request) -> list[str]:
        return [self._client.curl(_RENDER, self._model | request)]

    def close(self) -> None:
        self._client.close()
