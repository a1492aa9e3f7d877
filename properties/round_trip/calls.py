"""Tool calls, read back from the ids by the tokenizer's own parser."""

from typing import Any

from titofuzz.data.messages import arguments_of, calls_of
from titofuzz.properties.trial import Trial
from titofuzz.properties.turn import Turn
from titofuzz.properties.violation import HELD, Fault, Outcomes, Violation, side

MISPARSED = Fault(
    "call-misparsed",
    "the tokenizer's own parser does not get the call back",
    "Make `response_template` and the chat template agree.",
    "config",
)


def calls_come_back(trial: Trial) -> Outcomes:
    if getattr(trial.model.tokenizer, "response_template", None) and hasattr(trial.model.tokenizer, "parse_response"):
        for turn in trial.some([turn for turn in trial.turns if turn.shape == "call" and turn.extends_prompt]):
            yield _parsed_back(turn)


def _parsed_back(turn: Turn) -> Violation | None:
    end = len(turn.closed.ids) if turn.stop is None else turn.stop + 1
    sent = [[call["function"]["name"], arguments_of(call)] for call in calls_of(turn.message)]
    try:
        reply = turn.closed.ids[turn.start : end]
        parsed = turn.model.tokenizer.parse_response(reply, prefix=turn.prompt.ids, tools=turn.closed.case.tools)
        back: Any = [[call["function"]["name"], call["function"]["arguments"]] for call in calls_of(parsed)]
    except Exception as error:  # The parser's rules come with the model, so anything may go wrong in them.
        back = repr(error)
    if back == sent:
        return HELD
    script = f"""prompt = ids(messages[:{turn.index}], add_generation_prompt=True)
reply = ids(messages[:{turn.index + 1}])[len(prompt) : {end}]
try:
    parsed = tokenizer.parse_response(reply, prefix=prompt, tools=tools)
    calls = [[call["function"]["name"], call["function"]["arguments"]] for call in parsed.get("tool_calls") or []]
except Exception as error:
    calls = error
assert calls == {sent!r}, calls"""
    return Violation(
        MISPARSED, "assistant", "call", script, [side("ids", turn.closed)], details=lambda: [f"parsed: {back}"]
    )
