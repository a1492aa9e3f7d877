"""The simulation as a Hypothesis state machine, for a test suite of your own."""

from collections.abc import Callable
from typing import Any

from hypothesis import Phase, event, settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, precondition, rule

from titofuzz.data.case import Case, Message, Tool
from titofuzz.data.messages import calls_of, make_result, say
from titofuzz.data.spec import ModelSpec
from titofuzz.errors import UsageError
from titofuzz.models.model import Model
from titofuzz.properties.tito.policy import Style
from titofuzz.properties.tito.rollout import Episode, lacks_cuts, takes_a_step
from titofuzz.properties.trial import Trial
from titofuzz.runtime.formats import format_for
from titofuzz.strategies import contents, tool_calls, tool_lists, tool_results
from titofuzz.subjects.loops import choose_loop


def rollout_machine(
    tokenizer: Any, bridge: str | Callable[..., Any] | None = None, **kwargs: Any
) -> type[RuleBasedStateMachine]:
    """A state machine whose every step is one turn of a rollout through `bridge`, which is as for `--bridge`.

    `tokenizer` may be a model from `titofuzz.load_model`. Further keywords are template variables.
    """
    loaded = format_for(tokenizer)
    name = loaded.tokenizer.name_or_path
    model = Model(loaded.tokenizer, ModelSpec(name, name, stop_tokens=list(loaded.stop_ids)))
    # The loop's own renders see the real clock, so ours have to as well.
    model.render = format_for(loaded.tokenizer).render
    dialect, loop, variables = model.dialect, choose_loop(model, bridge), loaded.kwargs | kwargs
    if reason := lacks_cuts(model):
        raise UsageError(f"no rollout can be simulated: {reason}")
    if not takes_a_step(model, loop):
        raise UsageError(f"{loop.name} declines the simplest steps, so nothing would be tested")
    keywords = loop.keywords(variables) or {}
    can_call = dialect.calls.usable and dialect.results.usable
    texts, styles, nothing = contents(), st.sampled_from(Style), st.none()
    reasoning = nothing | texts if dialect.reasoning.usable else nothing

    class RolloutMachine(RuleBasedStateMachine):
        rollout: Episode

        @initialize(system=nothing | texts if dialect.system.usable else nothing, user=texts, tools=tool_lists())
        def start(self, system: str | None, user: str, tools: list[Tool]) -> None:
            self.tools, self.lead = tools, [say("system", system)] if system else []
            shown = tools if dialect.tools.usable or dialect.calls_need_tools else None
            case = dialect.express(Case([*self.lead, say("user", user)], shown, variables))
            self.rollout = Episode(Trial(model, case), loop, keywords)

        @rule(text=texts, reasoning=reasoning, style=styles, answer=texts)
        def reply(self, text: str, reasoning: str | None, style: Style, answer: str) -> None:
            self._turn(say("assistant", text), reasoning, style, [say("user", answer)])

        @precondition(lambda _: can_call)
        @rule(data=st.data(), count=st.integers(1, 3 if dialect.parallel_calls.usable else 1), style=styles)
        def call_tools(self, data: st.DataObject, count: int, style: Style) -> None:
            first = 3 * len(self.rollout.trial.case.messages)
            calls = [data.draw(tool_calls(self.tools, first + number), label="call") for number in range(count)]
            results = [make_result(call, data.draw(tool_results(), label="result")) for call in calls]
            self._turn(say("assistant", "", tool_calls=calls), data.draw(reasoning, label="reasoning"), style, results)

        @precondition(lambda self: len(self.rollout.trial.case.messages) > 2)
        @rule(summary=texts)
        def rewrite_history(self, summary: str) -> None:
            self.rollout.rewrite(dialect.express(Case([*self.lead, say("user", summary)])).messages)

        def _turn(self, message: Message, reasoning: str | None, style: Style, answers: list[Message]) -> None:
            rollout, case = self.rollout, self.rollout.trial.case
            message |= {"reasoning_content": reasoning} if reasoning else {}
            rollout.follow(case.with_messages([*case.messages, *map(dialect.express_message, (message, *answers))]))
            outcomes = list(rollout.step(len(case.messages), style))
            event(f"{'call' if calls_of(message) else 'reply'} {'checked' if outcomes else 'declined or skipped'}")
            for violation in filter(None, outcomes):
                summary = violation.fault.summary.replace("{subject}", f"a {answers[0]['role']} message")
                raise AssertionError("\n".join([summary, *(violation.details or list)(), violation.fault.remedy]))

    # Explaining a failure takes many times longer than finding and shrinking it, and adds nothing to the print-out.
    phases = [phase for phase in Phase if phase is not Phase.explain]
    RolloutMachine.TestCase.settings = settings(deadline=None, stateful_step_count=8, phases=phases)
    return RolloutMachine
