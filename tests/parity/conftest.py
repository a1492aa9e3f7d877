import json
import threading
from dataclasses import replace
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import gguf
import pytest

from titofuzz.data.spec import Settings
from titofuzz.engine.search import Search
from titofuzz.models.loading import load_model
from titofuzz.models.sources import resolve
from titofuzz.properties import select_properties
from titofuzz.subjects.engines import disconnect


@pytest.fixture(autouse=True)
def no_engine_outlives_its_test():
    yield
    disconnect()


@pytest.fixture(scope="session")
def compare():
    """A cell after these cases alone, each finding shrunk and confirmed as in a search."""

    def run(source, engine, *cases, property="parity", **entry):
        model = load_model(replace(resolve(str(source)), engine=engine, **entry))
        search = Search(model, select_properties([property]), Settings())
        for case in cases:
            search.check(case, thorough=True)
        return search.results()[0]

    return run


@pytest.fixture
def serve():
    """Starts a server on loopback. `respond(request)` gives `(status, body, *headers)`, or None to hang up."""
    servers = []

    def start(respond):
        seen = []

        class Handler(BaseHTTPRequestHandler):
            protocol_version, disable_nagle_algorithm = "HTTP/1.1", True

            def answer(self):
                self.body = json.loads(self.rfile.read(int(self.headers["Content-Length"] or 0)) or "null")
                seen.append((self.path, self.body, self.headers["Authorization"]))
                if not (response := respond(self)):
                    self.close_connection = True
                    return
                status, body, *headers = response
                data = body if isinstance(body, bytes) else json.dumps(body).encode()
                self.send_response(status)
                for name, value in [("Content-Length", len(data)), *headers]:
                    self.send_header(name, value)
                self.end_headers()
                self.wfile.write(data)

            do_GET = do_POST = answer

            def log_message(self, *_):
                pass

        server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
        server.url, server.seen = f"http://127.0.0.1:{server.server_port}", seen
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        servers.append(server)
        return server

    yield start
    for server in servers:
        server.shutdown()
        server.server_close()


@pytest.fixture(scope="session")
def fake_vllm():
    """What vLLM's render server does for one tokenizer, as `respond` for `serve`. test_vllm.py checks that it is so."""

    def call_for_template(call):
        function = {"arguments": json.loads(call["function"]["arguments"]), "name": call["function"]["name"]}
        return {"id": call["id"], "function": function, "type": "function"}

    def message_for_template(message):
        content = message.get("content") or ""
        seen = {"role": message["role"].replace("developer", "system")}
        seen["content"] = content if isinstance(content, str) else "\n".join(part["text"] for part in content)
        if calls := message.get("tool_calls"):
            seen["tool_calls"] = list(map(call_for_template, calls))
        if (reasoning := message.get("reasoning", message.get("reasoning_content"))) is not None:
            seen["reasoning_content"] = reasoning
        return seen | {key: message[key] for key in ("tool_call_id", "name") if key in message}

    def tool_for_template(tool):
        function = {key: tool["function"].get(key) for key in ("name", "description", "parameters")}
        strict = {key: value for key, value in tool["function"].items() if key == "strict"}
        return {"type": "function", "function": function | strict}

    def parse(text):
        """Like the hermes parser, it ends a call at the first closing tag, even one inside a string."""
        try:
            calls = [json.loads(part.partition("</tool_call>")[0]) for part in text.split("<tool_call>")[1:]]
        except ValueError:
            calls = []
        functions = [{"name": call["name"], "arguments": json.dumps(call["arguments"])} for call in calls]
        return {"role": "assistant", "tool_calls": [{"type": "function", "function": it} for it in functions]}

    def for_tokenizer(tokenizer, max_model_len=32768):
        def respond(request):
            body = request.body
            match request.path:
                case "/v1/models":
                    return 200, {"data": [{"id": "served", "max_model_len": max_model_len}]}
                case "/version":
                    return 200, {"version": "fake"}
                case "/tokenize":
                    return 200, {"tokens": tokenizer.encode(body["prompt"], add_special_tokens=False)}
                case "/v1/chat/completions/derender":
                    text = tokenizer.decode(body["generate_response"]["choices"][0]["token_ids"])
                    return 200, {"choices": [{"message": parse(text)}]}
                case "/v1/chat/completions/render":
                    try:
                        ids = tokenizer.apply_chat_template(
                            list(map(message_for_template, body["messages"])),
                            tools=body.get("tools") and list(map(tool_for_template, body["tools"])),
                            add_generation_prompt=True,
                            return_dict=False,
                            **body.get("chat_template_kwargs", {}),
                        )
                    except Exception as error:
                        return 400, {"error": {"message": str(error)}}
                    if len(ids) >= max_model_len:
                        return 400, {"error": {"message": "the prompt is too long"}}
                    return 200, {"token_ids": ids}
            return 404, {"detail": "Not Found"}

        return respond

    return for_tokenizer


@pytest.fixture
def export(tmp_path):
    """Writes a tokenizer as a GGUF file without weights. `edit(metadata)` spoils it first."""

    def write(tokenizer, name="model.gguf", edit=lambda _: None, **options):
        model, added = json.loads(tokenizer.backend_tokenizer.to_str())["model"], tokenizer.added_tokens_decoder
        tokens = tokenizer.convert_ids_to_tokens(range(len(tokenizer)))
        kinds = [6 if model["byte_fallback"] and token.startswith("<0x") else 1 for token in tokens]
        for id, token in added.items():
            kinds[id] = 3 if token.special else 4
        metadata = {"tokens": tokens, "token_type": kinds, "template": tokenizer.chat_template}
        if model["byte_fallback"]:
            metadata |= {"model": "llama", "scores": [-float(id) for id in range(len(tokens))]}
        else:
            metadata |= {"model": "gpt2", "pre": "gpt-2", "merges": [" ".join(it) for it in model["merges"]]}
        ids = {"bos": tokenizer.bos_token_id, "eos": tokenizer.eos_token_id, "unknown": tokenizer.unk_token_id}
        metadata |= {f"{key}_token_id": id for key, id in ids.items() if id is not None}
        metadata["add_bos_token"] = tokenizer.encode("a")[0] == tokenizer.bos_token_id
        edit(metadata)
        writer = gguf.GGUFWriter(tmp_path / name, "llama", **options)
        if template := metadata.pop("template"):
            writer.add_chat_template(template)
        adders = {list: writer.add_array, str: writer.add_string, int: writer.add_uint32, bool: writer.add_bool}
        for key, value in metadata.items():
            adders[type(value)](f"tokenizer.ggml.{key}", value)
        writer.write_header_to_file()
        writer.write_kv_data_to_file()
        writer.close()
        return tmp_path / name

    return write
