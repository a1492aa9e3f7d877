"""Roles, content forms and the order of turns."""

import re

from titofuzz.data.messages import as_parts
from titofuzz.models.markers import MARKER
from titofuzz.models.probe import specimens as mark
from titofuzz.models.probe.prober import Prober, shows, support

_EVERY_ROLE = frozenset({"system", "user", "assistant", "tool"})
_EPILOGUE_WORDS = 8


def learn_turns(prober: Prober) -> None:
    render = prober.render
    prober.learn(needs_tools=not render(mark.user).ok and render(mark.user, tools=mark.tools).ok)
    _learn_content_form(prober)
    chat = (mark.user, mark.reply, mark.follow_up)
    later = [it.text.partition(mark.REPLY)[2] for it in (render(mark.system, *chat), render(*chat, tools=mark.tools))]
    after_reply = MARKER.sub(" ", render(mark.user, mark.reply).text.rpartition(mark.REPLY)[2])
    prefill = support(render(mark.user, mark.reply), mark.REPLY)
    prober.learn(
        user=support(render(mark.user), mark.USER),
        system=support(render(mark.system, mark.user), mark.SYSTEM),
        tools=support(render(mark.user, tools=mark.tools), mark.FUNCTION, mark.DESCRIPTION),
        prefill=prefill,
        multi_turn=support(render(*chat), mark.FOLLOW_UP),
        instructions_follow_user=mark.SYSTEM in later[0] or mark.FUNCTION in later[1],
        has_epilogue=mark.REPLY in render(mark.user, mark.reply).text
        and len(re.findall(r"\w+", after_reply)) > _EPILOGUE_WORDS,
    )


def _learn_content_form(prober: Prober) -> None:
    for roles in (frozenset(), _EVERY_ROLE, frozenset({"user"}), frozenset({"user", "assistant"})):
        prober.learn(roles_in_parts=roles)
        rendered = prober.render(mark.user, mark.reply)
        if shows(rendered, mark.USER) and shows(rendered, mark.REPLY):
            break
    else:
        prober.learn(roles_in_parts=frozenset())
        as_text, in_parts = (prober.render({**mark.user, "content": it}) for it in (mark.USER, as_parts(mark.USER)))
        if shows(in_parts, mark.USER) and not shows(as_text, mark.USER):
            prober.learn(roles_in_parts=_EVERY_ROLE)
    prober.find_content_form("system", mark.SYSTEM, mark.system, mark.user)
