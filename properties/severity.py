"""The one table that decides severity. Where several rows match, the mildest wins."""

from collections.abc import Collection, Iterable

from titofuzz.data.finding import SEVERITIES, Severity, Use
from titofuzz.properties.violation import Fault
from titofuzz.strategies.tiers import GUESSED, UNSUPPORTED, tier_of

ERRORS_IN_ANY_TIER = frozenset({"plain-text-reply", "sample-retokenized", "sample-changed", "context-changed"})

WARNINGS = frozenset(
    {
        # Forgeries that need a control token, or that do not forge a reply.
        *("control-token-turn", "plain-text-turn", "forged-call", "forged-argument", "split"),
        # Losses that leave the conversation's meaning, or that the format has no room to avoid.
        *("type-collision", "schema-detail", "no-room-for-text", "result-as-user", "spacing"),
        *("name-only-in-id", "not-a-chat", "switched-off", "unbalanced", "frame-varies"),
        *("parameter-description", "system-unused", "basics-refused"),
        # Only the prefill, whitespace or a closing token differs.
        *("prefill-differs", "prompt-whitespace", "no-generation-prompt", "rare-seam", "closing-token"),
        *("no-generation-tags", "tail-trained", "whitespace-masked", "prefill-masked"),
        # Deliberate formats that training code has to allow for.
        *("instructions-move", "stop-is-next-header", "stop-unknown", "tools-as-repr", "shape-refused"),
        # Set-ups that go wrong only together with common code.
        *("bos-added-again", "bos-missing", "pad-is-stop", "marker-split", "loader-disagrees"),
        # The dummy subtraction, which not every loop uses, and functions that change their arguments.
        *("delta-differs", "dummy-rewritten", "text-moves", "loop-mutates", "mask-mutates"),
    }
)

NOTES = frozenset(
    {
        *("old-reasoning", "reasoning-markup", "stop-rewritten", "trimmed", "normalized", "escaped", "absorbed"),
        *("id-not-rendered", "system-folded", "ignored", "refused", "non-canonical", "clock", "key-order"),
        *("eos-unused", "fixed-date", "truncated-mask", "padded-mask"),
    }
)

_ABOUT_A_MISSING_FEATURE = frozenset({"no-room-for-text", "system-unused", "basics-refused"})
"""Only input that the template does not support can show these, so that does not excuse them."""


def ceiling(fault: Fault) -> Severity:
    return "note" if fault.kind in NOTES else "warning" if fault.kind in WARNINGS else "error"


def severity_of(fault: Fault, traits: Collection[str], hurts: Iterable[Use], uses: Collection[Use]) -> Severity:
    tier = tier_of(traits)
    at_stake = [use for use in hurts if use in uses]
    rows: list[Severity] = [ceiling(fault)]
    if GUESSED in traits or (UNSUPPORTED in traits and fault.kind not in _ABOUT_A_MISSING_FEATURE):
        rows.append("note")
    is_expected_input = tier == "plain" or (tier == "wire" and "serving" in at_stake)
    if not at_stake or not (is_expected_input or fault.kind in ERRORS_IN_ANY_TIER):
        rows.append("warning")
    return min(rows, key=SEVERITIES.index)
