"""The user's vLLM server, through its render endpoints, which need no GPU and generate nothing."""

from typing import Any

from titofuzz.data.case import Tool
from titofuzz.data.engine_choice import VLLM
from titofuzz.data.messages import make_tool, say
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
_DERENDER = "/v1/chat/completions/derender"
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

    def parses_calls(self) -> bool:
        """A server that was started without a tool parser refuses every request with tools."""
        return self.prompt({"messages": [say("user", "a")], "tools": [make_tool("f", "a", {}, [])]}).error is None

    def parse(self, tokenizer: Any, ids: list[int], prefix: list[int], tools: list[Tool], **variables: Any) -> Any:
        """The message that the server's reasoning and tool parsers make of a reply, as `--parser` would give it."""
        # The parsers read the prompt from its ids, and from the request only the tools and variables.
        request = {"messages": [say("user", "a")], "tools": tools, "chat_template_kwargs": variables}
        body = {
            "generate_response": {"choices": [{"index": 0, "token_ids": ids, "finish_reason": "stop"}]},
            "prompt_token_ids": prefix,
            "chat_request": self._model | request,
        }
        answer = self._client.send(_DERENDER, self._model | body)
        if answer.error:
            raise ValueError(answer.error)
        try:
            return answer.body["choices"][0]["message"]
        except (LookupError, TypeError):
            raise self._client.unexpected(_DERENDER) from None

    def commands(self, request: Request) -> list[str]:
        return [self._client.curl(_RENDER, self._model | request)]

    def close(self) -> None:
        self._client.close()
