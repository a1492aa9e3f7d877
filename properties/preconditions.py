"""Why a property cannot be asserted on a model."""

from titofuzz.format.dialect import Support
from titofuzz.models.model import Model


class Blocked(str):
    """A reason that is itself a fault of the template. The cell is then unchecked, where else it would not apply."""


def not_a_chat(model: Model) -> str | None:
    task = model.dialect.other_task
    return task and f"the template is not for chat: {task}"


def lacks_text(model: Model) -> str | None:
    if model.dialect.user is Support.SUPPORTED or model.dialect.shows_replies:
        return not_a_chat(model)
    return not_a_chat(model) or Blocked("no message's text shows in the ids; see lossless and renders")


def lacks_replies(model: Model) -> str | None:
    if model.dialect.shows_replies:
        return not_a_chat(model)
    return not_a_chat(model) or Blocked("a final reply's text does not show in the ids; see lossless and renders")


def lacks_later_turns(model: Model) -> str | None:
    is_refused = model.dialect.multi_turn is Support.REFUSED
    return lacks_replies(model) or ("the template refuses a second user turn" if is_refused else None)


def lacks_tool_rounds(model: Model) -> str | None:
    for support, what in ((model.dialect.calls, "tool calls"), (model.dialect.results, "tool results")):
        if not support.usable:
            return not_a_chat(model) or f"the template {'refuses' if support is Support.REFUSED else 'ignores'} {what}"
    return not_a_chat(model)
