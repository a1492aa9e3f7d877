"""A conversation as the script of a rollout."""

from collections import Counter
from collections.abc import Sequence

from titofuzz.models.model import Model
from titofuzz.properties.registry import register_property
from titofuzz.properties.tito.faults import LOOP_FAULTS
from titofuzz.properties.tito.oracle import Cut, specimen, true_bridge
from titofuzz.properties.tito.policy import Style, with_room_for
from titofuzz.properties.tito.simulation import Rollout
from titofuzz.properties.trial import Trial
from titofuzz.properties.turn import lacks_replies
from titofuzz.properties.violation import Outcomes, Violation
from titofuzz.subjects.subjects import Subject, loop_of

_REWRITE = "rewrite"
_PLANS: Sequence[str] = (*Style, _REWRITE)


def lacks_cuts(model: Model) -> str | None:
    if reason := lacks_replies(model):
        return reason
    if not any(isinstance(true_bridge(turn), Cut) for trial in _specimens(model) for turn in trial.turns):
        return "no stop token stands between a reply and the next message, so there is nothing to append to"
    return None


def _lacks_steps(model: Model) -> str | None:
    if (reason := lacks_cuts(model)) or model.spec.bridge:
        return reason
    return (
        None if takes_a_step(model, loop_of(model)) else "titofuzz.bridge declines the simplest steps on this template"
    )


def takes_a_step(model: Model, loop: Subject) -> bool:
    return any(list(_played(trial, loop, Style.CANONICAL, Counter())) for trial in _specimens(model))


def _specimens(model: Model) -> list[Trial]:
    return [trial for shape in ("uau", "u1") if (trial := specimen(model, shape)).is_supported]


def _declines(model: Model) -> str | None:
    tally: Counter[str] = model.memo.get("steps", Counter())
    counts = [f"{kind} {tally[kind]:,}" for kind in ("declined", "forked") if tally[kind]]
    return f"{loop_of(model).name} {' and '.join(counts)} of {tally.total():,} steps" if counts else None


@register_property(
    "rollout",
    family="tito",
    uses=["rl"],
    inapplicable=_lacks_steps,
    faults=LOOP_FAULTS,
    prepare=loop_of,
    remark=_declines,
)
def rollout(trial: Trial) -> Outcomes:
    """A simulated multi-turn loop trains on exactly what was sampled, in the context it was sampled in.

    After every step the ids so far are unchanged, so the mask is 1 on the sampled ids alone, and the ids that the
    loop appends are the template's own. Samples include other token splits, other JSON spacing, and replies cut off
    at a length limit. --bridge chooses the loop. A step that it declines is counted, and is no pass.
    """
    loop = loop_of(trial.model)
    tally = Counter() if trial.focus else trial.model.memo.setdefault("steps", Counter())
    # Somebody else's loop meets every style on the shortest cases, so its first finding is the plainest there is.
    plans = _PLANS if not loop.is_ours and len(trial.case.messages) <= 3 else trial.some(_PLANS)
    for plan in plans:
        outcomes = list(_played(trial, loop, plan, tally))
        # What goes wrong with the usual ids too is not the fault of an unusual sample.
        if Style.CANONICAL not in plans and any(outcomes):
            yield from _played(trial, loop, Style.CANONICAL, Counter())
        yield from outcomes


def _played(trial: Trial, loop: Subject, plan: str, tally: Counter[str]) -> Outcomes:
    """Ends at the first step that goes wrong."""
    keywords = loop.keywords(trial.case.kwargs)
    replies = [turn.index for turn in trial.turns if turn.following]
    if keywords is None or not replies:
        return
    played, style = Rollout(trial, loop, keywords), Style.CANONICAL if plan == _REWRITE else Style(plan)
    if not loop.is_ours and (case := with_room_for(style, trial)) is not trial.case:
        played.follow(case)
        played.shown = case
    dropped = 0
    for index in replies:
        if plan == _REWRITE and index != replies[0] and not dropped:
            dropped = _forget(played, index)
        outcomes: list[Violation | None] = list(played.step(index - dropped, style))
        yield from outcomes
        if outcomes and outcomes[-1]:
            break
    tally.update(played.tally)


def _forget(played: Rollout, index: int) -> int:
    """The environment drops the exchanges before the latest user turn, and says how many messages that was."""
    messages = played.trial.case.messages
    users = [at for at in range(index) if messages[at]["role"] == "user"]
    if len(users) > 1:
        played.rewrite([*messages[: users[0]], *messages[users[-1] :]])
    return users[-1] - users[0] if users else 0
