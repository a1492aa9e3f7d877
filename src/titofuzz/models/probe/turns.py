"""Roles, content forms and the order of turns."""

import re

from titofuzz.data.messages import as_parts
from titofuzz.models.dialect import Support
from titofuzz.models.markers import MARKER
from titofuzz.models.probe import specimens as mark
from titofuzz.models.probe.prober import Prober, shows, support
from titofuzz.models.renderer import Rendered

_EVERY_ROLE = frozenset({"system", "user", "assistant", "tool"})
_EPILOGUE_WORDS = 8


def learn_turns(prober: Prober) -> None:
    render = prober.render
    prober.learn(needs_system=not render(mark.user).ok and render(mark.system, mark.user).ok)
    prober.learn(needs_tools=not render(mark.user).ok and render(mark.user, tools=mark.tools).ok)
    _learn_content_form(prober)
    chat = (mark.user, mark.reply, mark.follow_up)
    later = [it.text.partition(mark.REPLY)[2] for it in (render(mark.system, *chat), render(*chat, tools=mark.tools))]
    prefill = support(render(mark.user, mark.reply), mark.REPLY)
    prober.learn(
        user=support(render(mark.user), mark.USER),
        system=support(render(mark.system, mark.user), mark.SYSTEM),
        names_system="system" in prober.clues.compared.get("role", []),
        tools=support(render(mark.user, tools=mark.tools), mark.FUNCTION, mark.DESCRIPTION),
        takes_other_input=_reads_other_input(prober) and not _shows_roles(prober),
        prefill=prefill,
        multi_turn=_multi_turn(render(*chat)),
        instructions_follow_user=mark.SYSTEM in later[0] or mark.FUNCTION in later[1],
        quotes_chat=(quotes := _quotes_chat(prober)),
        has_epilogue=quotes or _has_epilogue(prober),
    )


def _quotes_chat(prober: Prober) -> bool:
    """Only ordinary text parts question and reply, and the marker that closes the question in a prompt closes both."""
    between, reply, after = prober.render(mark.user, mark.reply).text.partition(mark.USER)[2].partition(mark.REPLY)
    tail = prober.render(mark.user).text.partition(mark.USER)[2]
    closing = MARKER.search(tail)
    if not reply or not closing or MARKER.search(between) or not re.search(r"\w", between):
        return False
    return closing[0] in after and between.strip() not in tail and tail.strip() != closing[0]


def _has_epilogue(prober: Prober) -> bool:
    """Many words follow the reply, or it fills a blank in the middle of the prompt."""
    before, reply, after = prober.render(mark.user, mark.reply).text.rpartition(mark.REPLY)
    fills_blank = bool(after.strip()) and before + after == prober.render(mark.user).text and _shows_roles(prober)
    return bool(reply) and (fills_blank or len(re.findall(r"\w+", MARKER.sub(" ", after))) > _EPILOGUE_WORDS)


def _multi_turn(chat: Rendered) -> Support:
    shown = [text in chat.text for text in (mark.USER, mark.REPLY, mark.FOLLOW_UP)]
    return Support.PARTIAL if any(shown) and not all(shown) else support(chat, mark.FOLLOW_UP)


def _shows_roles(prober: Prober) -> bool:
    reply, as_user = (prober.render(mark.user, {**mark.reply, "role": role}) for role in ("assistant", "user"))
    return mark.USER in reply.text and reply.text != prober.renderer.render(as_user.case).text


def _reads_other_input(prober: Prober) -> bool:
    roles, kinds = (prober.clues.compared.get(key, []) for key in ("role", "type"))
    return ("user" not in roles and not _EVERY_ROLE.issuperset(roles)) or "audio" in kinds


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
