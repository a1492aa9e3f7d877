"""Jinja that cuts a captured turn into its header, the reply, and what follows the stop token."""

from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

from titofuzz.format.markers import any_of
from titofuzz.models.model import Model
from titofuzz.repair.layout import Line
from titofuzz.repair.outline import Outline, Writing
from titofuzz.repair.replies import Want
from titofuzz.repair.source import Source, quoted

_MAX_HEADERS = 5
"""With more, the header holds something of the conversation, and no list of strings will do."""


class _Header(NamedTuple):
    text: str
    guard: str
    """The switch under which the generation prompt is this long, if it takes one."""


def cutting_lines(turn: str, writings: Sequence[Writing], outline: Outline, model: Model) -> list[Line] | None:
    """Writes the variable `turn` whole, whatever it holds, with tags around the reply. None if no rule finds that."""
    source, headers, stops = outline.source, _headers(writings, outline.switch_guards), _stops(writings, model)
    if headers is None or stops is None:
        return None
    lines, before, start, after, end = [], "", "", "", ""
    if headers:
        header = source.fresh_name("header")
        is_constant = all(it.text.startswith(headers[-1].text) for it in writings)
        lines += _header_lines(header, turn, headers, is_constant, source, model)
        start = f"{header} | length"
        before = f"{{{{ {turn}[:{start}] }}}}"
    if isinstance(stops, int):
        end, after = (f"-{stops}", f"{{{{ {turn}[-{stops}:] }}}}") if stops else ("", "")
        reply = f"{turn}[{start}:{end}]" if start or end else turn
    else:
        reply = source.fresh_name("reply")
        rest, listed = f"{turn}[{start}:]" if start else turn, ", ".join(_spelled(it, source, model) for it in stops)
        lines += [
            Line(f"{{% set {reply} = namespace(text={rest}) %}}"),
            Line(f"{{% for stop in [{listed}] if stop in {reply}.text %}}"),
            Line(f"{{% set {reply}.text = {reply}.text.split(stop)[0] + stop %}}", 1),
            Line("{% endfor %}"),
        ]
        reply += ".text"
        after = f"{{{{ {turn}[{f'{start} + ' if start else ''}{reply} | length:] }}}}"
    return [*lines, Line(f"{before}{{% generation %}}{{{{ {reply} }}}}{{% endgeneration %}}{after}")]


def _may_start_at(writing: Writing, at: int) -> bool:
    last = writing.wants.rindex(Want.REPLY)
    return Want.REPLY not in writing.wants[:at] and Want.PROMPT not in writing.wants[at:last]


def _headers(writings: Sequence[Writing], switches: list[str]) -> list[_Header] | None:
    """The longest first. A turn's header is the first that it starts with and whose switch is set."""
    texts = {it.text[: it.wants.rfind(Want.PROMPT, 0, it.wants.index(Want.REPLY)) + 1] for it in writings} - {""}
    headers, pending = [], list(writings)
    for text in sorted(texts, key=lambda it: (-len(it), it)) if len(texts) <= _MAX_HEADERS else ():
        matching = [it for it in pending if it.text.startswith(text)]
        needing = [it.guards for it in matching if it.wants[len(text) - 1] == Want.PROMPT]
        refusing = [it.guards for it in matching if not _may_start_at(it, len(text))]
        guards = _covering(needing, [it for it in switches if not any(it in held for held in refusing)])
        if refusing and not guards:
            return None
        headers.append(
            _Header(text, (guards[0] if len(guards) == 1 else f"({' or '.join(guards)})") if refusing else "")
        )
        pending = [it for it in pending if it not in matching or (refusing and it.guards.isdisjoint(guards))]
    return headers if all(_may_start_at(it, 0) for it in pending) else None


def _covering(needing: list[frozenset[str]], guards: list[str]) -> list[str]:
    """A few of the guards, of which one holds in each case. Empty if there are no such."""
    chosen: list[str] = []
    while needing:
        counts = Counter(guard for guard in guards for held in needing if guard in held)
        if not counts:
            return []
        chosen.append(counts.most_common(1)[0][0])
        needing = [held for held in needing if chosen[-1] not in held]
    return chosen


def _header_lines(
    name: str, turn: str, headers: list[_Header], is_constant: bool, source: Source, model: Model
) -> list[Line]:
    has_base = is_constant and not headers[-1].guard and all(it.text.startswith(headers[-1].text) for it in headers)
    base = headers[-1].text if has_base else ""
    lines = [Line(f"{{% set {name} = {_spelled(base, source, model)} %}}")]
    for number, (text, guard) in enumerate(headers[:-1] if has_base else headers):
        longer = f"{name} + " * has_base + _spelled(text.removeprefix(base), source, model)
        test = " and ".join(filter(None, (guard, f"{turn}.startswith({longer})")))
        lines += [Line(f"{{% {'elif' if number else 'if'} {test} %}}"), Line(f"{{% set {name} = {longer} %}}", 1)]
    return [*lines, Line("{% endif %}")] if len(lines) > 1 else lines


def _stops(writings: Sequence[Writing], model: Model) -> int | list[str] | None:
    """How many characters follow every reply, or else the tokens after which the rest is cut off."""
    ends = [(it.text, it.wants.rindex(Want.REPLY) + 1) for it in writings]
    tails = {text[end:] for text, end in ends}
    if len(tails) == 1:
        return len(tails.pop())
    endings = (model.split_at_control_tokens(text[:end])[-2:] for text, end in ends if text[end:])
    stops = sorted({"".join(it) for it in endings})
    pattern = any_of(stops)
    for writing, (text, end) in zip(writings, ends, strict=True):
        found = pattern.search(text, writing.wants.index(Want.REPLY))
        if (found.end() if found else len(text)) != end:
            return None
    return stops if all(it in model.control_ids for it in stops) else None


def _spelled(text: str, source: Source, model: Model) -> str:
    """An expression for the text, which takes tokens from the variables that the template takes them from."""
    tokens = model.tokenizer.special_tokens_map | model.kwargs
    names = {value: name for name, value in tokens.items() if name.endswith("_token") and name in source.names}
    pieces, done = [], 0
    for match in any_of(names).finditer(text):
        pieces += [quoted(text[done : match.start()]), names[match[0]]]
        done = match.end()
    return " + ".join(it for it in [*pieces, quoted(text[done:])] if it != "''") or "''"
