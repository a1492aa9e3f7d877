import pytest

from titofuzz import Case
from titofuzz.data.messages import make_call, make_result, say

pytest.importorskip("mistral_common")

CHAT = Case([say("system", "Be brief."), say("user", "Hi"), say("assistant", "Hello"), say("user", "Bye")])


def test_it_agrees_on_chat_and_quotes_a_result(data, compare):
    model, call = data / "zoo/mistral-v0.3", make_call("add", {"a": 1})
    result = compare(model, "mistral-common", CHAT)
    assert result.status == "holds"
    assert result.reason.endswith(".v3")
    loop = Case([say("user", "Hi"), say("assistant", "", tool_calls=[call]), make_result(call, "r")])
    (finding,) = compare(model, "mistral-common", loop).findings
    assert finding.details[0] == """transformers writes nothing where mistral-common writes '"'."""


@pytest.mark.parametrize(
    ("engine", "reason"),
    [("mistral-common", "has no tekken.json"), ("mistral-common=no.json", "no such tokenizer file")],
)
def test_without_its_file_the_cell_is_unchecked(engine, reason, compare):
    result = compare("builtin:chatml", engine, CHAT)
    assert result.status == "unchecked"
    assert reason in result.reason
