"""Every small conversation and every twist, in order of size.

The search climbs this before it draws at random, so shallow faults show first, and the same way under any seed.
"""

from collections.abc import Iterator
from itertools import combinations, count, islice, product
from string import ascii_lowercase

from titofuzz.data.case import Case, Message, Path
from titofuzz.data.messages import make_call, make_result, make_tool, say
from titofuzz.format.dialect import Dialect, Support
from titofuzz.strategies.sketch import fit
from titofuzz.strategies.twists import TWISTS, Twist

# s system, u user, a reply, a digit that many calls with their results, c a call that awaits its result.
_SHAPES = ("ua", "u", "uau", "uaua", "uc", "u1", "u1a", "u2", "u2a", "u11", "u1au", "uau1a", "u1au1a", "u3a", "u1111a")
_DEEP_SHAPES = ("ua" * 4, "u1a" * 3 + "u", "u21a" * 2, "ua" * 9)
_MAX_PAIRS = 24
_MAX_DEPTH = 64
_VALUES_IN_FIRST_BASE = 20
_VALUES_PER_SITE = {"plain": 20, "wire": 8, "hostile": 4}


def conversation(shape: str, *, tools: bool = False, reasoning: bool = False, preamble: bool = False) -> Case:
    """The conversation of that shape, in which every text is another letter."""
    letters = (ascii_lowercase[n % 26] * (n // 26 + 1) for n in count())
    ids, names = count(1), ("f", "g", "h")
    messages: list[Message] = []
    for step in shape:
        thought = {"reasoning_content": next(letters)} if reasoning and step not in "su" else {}
        if step in "sua":
            messages.append(say({"s": "system", "u": "user", "a": "assistant"}[step], next(letters), **thought))
            continue
        numbers = [next(ids) for _ in range(1 if step == "c" else int(step))]
        calls = [make_call(names[(number - 1) % 3], {"x": next(letters)}, number) for number in numbers]
        messages.append(say("assistant", next(letters) if preamble else "", **thought, tool_calls=calls))
        messages += [make_result(call, next(letters)) for call in calls if step != "c"]
    schema = {"x": {"type": "string", "description": "d"}}
    used = names[: max(1, min(3, next(ids) - 1))]
    return Case(messages, [make_tool(name, "e", schema, ["x"]) for name in used] if tools else None)


def ladder(dialect: Dialect) -> Iterator[Case]:
    """May repeat itself where the dialect lacks a feature."""
    for shape, system, tools in product(_SHAPES, ("", "s"), (False, True)):
        yield fit(conversation(system + shape, tools=tools), dialect)
    needs_tools = dialect.calls_need_tools
    for shape in _SHAPES:
        for reasoning, preamble in ((True, False), (False, True), (True, True)):
            yield fit(conversation(shape, tools=needs_tools, reasoning=reasoning, preamble=preamble), dialect)
    yield from _lacking_features(dialect)
    for shape in (*_DEEP_SHAPES, *_shapes_past(dialect.numbers)):
        yield fit(conversation(shape, tools=needs_tools, reasoning=True), dialect)
    for (name, value), shape in product(dialect.switches, ("ua", "suaua", "su1au1a")):
        for reasoning in (False, True):
            case = fit(conversation(shape, tools="1" in shape, reasoning=reasoning), dialect)
            yield case.put(("kwargs", name), value)
    for name, value in dialect.switches:
        yield fit(conversation("u1au", tools=needs_tools, preamble=True), dialect).put(("kwargs", name), value)
    for ours, theirs in islice((it for it in combinations(dialect.switches, 2) if it[0][0] != it[1][0]), _MAX_PAIRS):
        case = fit(conversation("su1a", tools=True, reasoning=True), dialect)
        yield Case(case.messages, case.tools, dict([ours, theirs]))
    yield fit(_with_same_calls(conversation("u2", tools=needs_tools)), dialect)
    for width in sorted({8, *(number + 1 for number in dialect.numbers if 8 <= number <= _MAX_DEPTH)})[:3]:
        yield fit(_wide(width), dialect)
    with_calls = [conversation("u1a", tools=True, reasoning=True), conversation("u2", tools=needs_tools)]
    for_order = [fit(base, dialect) for base in (conversation("ua"), conversation("suau"), *with_calls)]
    # One message is twisted where it has become history, which every property has something to say about.
    for_message = [fit(base, dialect) for base in (conversation("uau"), conversation("sua"), *with_calls)]
    for twist in TWISTS.values():
        is_of_message = any(len(path) > 1 for path in twist.sites(for_order[0]))
        bases = for_message if is_of_message and dialect.multi_turn is Support.SUPPORTED else for_order
        yield from () if twist.is_bulky else _twisted(twist, bases, dialect)
    # An id can only be mistaken for an earlier one in a second round.
    yield from _twisted(TWISTS["call-id"], [fit(conversation("u11", tools=needs_tools), dialect)], dialect)


def _with_same_calls(case: Case) -> Case:
    """Two calls that differ only in their ids."""
    calls = case.messages[1]["tool_calls"]
    twice = case.put(("messages", 1, "tool_calls", 1, "function"), calls[0]["function"])
    return twice.put(("messages", 3, "name"), calls[0]["function"]["name"])


def _wide(width: int) -> Case:
    """That many tools, parameters and arguments."""
    keys = [f"x{number}" for number in range(width)]
    schema = {key: {"type": "string", "description": "d"} for key in keys}
    tools = [make_tool("f", "e", schema, keys), *(make_tool(f"g{number}", "e", {}, []) for number in range(1, width))]
    arguments = ("messages", 1, "tool_calls", 0, "function", "arguments")
    return Case(conversation("u1a").put(arguments, {key: f"v{key}" for key in keys}).messages, tools)


def _lacking_features(dialect: Dialect) -> Iterator[Case]:
    """One use of each feature whether it is supported or not, so that the report says what becomes of it."""
    tools = dialect.calls_need_tools or dialect.needs_tools
    for shape in ("u", "su", "uc", "u1", "u2"):
        yield dialect.express(conversation(shape, tools=tools))
    yield dialect.express(conversation("u", tools=True))
    yield dialect.express(conversation("ua", tools=dialect.needs_tools, reasoning=True))
    yield dialect.express(conversation("uc", tools=tools, preamble=True))
    yield dialect.express(conversation("u1", tools=tools, reasoning=True, preamble=True))


def _shapes_past(numbers: tuple[int, ...]) -> Iterator[str]:
    """A number in the template may be a count of messages, rounds or calls."""
    for number in sorted(number for number in numbers if 2 < number <= _MAX_DEPTH)[-4:]:
        yield "ua" * (number + 2 if number < 12 else number // 2 + 2)
        if number < 8:
            yield from ("u" + "1" * (number + 2) + "a", f"u{number + 2}a")


def _twisted(twist: Twist, bases: list[Case], dialect: Dialect) -> Iterator[Case]:
    seen: set[tuple[object, ...]] = set()
    for number, base in enumerate(bases):
        for path in twist.sites(base):
            kind = (number, path) if len(path) == 1 else _kind_of_site(base, path)
            if kind not in seen:
                seen.add(kind)
                most = _VALUES_IN_FIRST_BASE if number == 0 else twist.in_ladder or _VALUES_PER_SITE[twist.tier]
                for value in twist.values(base.get(path), dialect)[:most]:
                    yield base.put(path, value)


def _kind_of_site(case: Case, path: Path) -> tuple[object, ...]:
    message = case.messages[path[1]] if path[0] == "messages" else {}
    is_final_reply = message.get("role") == "assistant" and message is case.messages[-1]
    return (
        message.get("role"),
        "tool_calls" in message,
        is_final_reply,
        *(step for step in path if isinstance(step, str)),
    )
