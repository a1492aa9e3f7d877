"""Whether each step's prompt extends the step before it."""

from titofuzz.audit.logs import faults
from titofuzz.audit.logs.faults import LogFault
from titofuzz.audit.logs.grammar import Grammar
from titofuzz.data.sequences import squeeze

_CONTEXT_TOKENS = 8


def why_not_extended(grammar: Grammar, before: list[int], after: list[int], at: int) -> LogFault:
    """`at` is where the two part."""
    model = grammar.model
    if at == len(before) - 1 and at < len(after) and {before[at], after[at]} <= grammar.turn_ends:
        return faults.STOP_REWRITTEN
    start = max(0, at - _CONTEXT_TOKENS)
    old, new = model.decode(before[start:]), model.decode(after[start:])
    if new.startswith(old):
        return faults.RETOKENIZED
    if squeeze(new).startswith(squeeze(old)):
        return faults.RESPACED
    markup = list(model.think_markup.finditer(old))
    answer = model.stop_text.split(old[markup[-1].end() :])[0].strip() if markup else ""
    kept, found, rest = new.partition(answer) if answer else ("", "", "")
    if not found or len(model.think_markup.findall(kept)) >= len(markup):
        return faults.REWRITTEN
    bridge = model.stop_text.split(rest, maxsplit=1)[-1].lstrip(" ")
    return faults.REASONING_DROPPED if bridge.startswith(grammar.result_openings) else faults.OLD_REASONING
