"""From the differences on one minimal conversation to a finding, confirmed through the real `apply_chat_template`."""

from dataclasses import replace

from titofuzz.data.finding import Finding, Strip
from titofuzz.data.sequences import shared_length
from titofuzz.engine.diff.comparison import Difference, Version
from titofuzz.engine.diff.pair import Pair
from titofuzz.engine.findings import strips_of
from titofuzz.properties.violation import Side
from titofuzz.reports.script import script_body
from titofuzz.reports.text import quoted
from titofuzz.strategies.traits import UNSUPPORTED, tier_of

_SUMMARIES = {
    "text": "the templates write different text",
    "whitespace": "the templates write different whitespace",
    "control-tokens": "the tokenizers give control tokens different ids",
    "tokenization": "the tokenizers give the same text different ids",
    "trains-more": "the new mask trains on tokens that the old one left out",
    "trains-less": "the new mask leaves out tokens that the old one trained on",
    "only-new-has-tags": "only the new template has {% generation %} tags, so the old mask is all zeros",
    "only-old-has-tags": "only the old template has {% generation %} tags, so the new mask is all zeros",
    "new-refuses": "the new template refuses a conversation that the old one renders",
    "old-refuses": "the new template renders a conversation that the old one refuses",
    "new-crashes": "the new template crashes on a conversation that the old one renders",
    "old-crashes": "the new template renders a conversation on which the old one crashes",
}
_APPLY = """def apply(tokenizer, **options):
    return tokenizer.apply_chat_template(
        messages, tools=tools, add_generation_prompt={prompt}, return_dict=True, **{keywords}, **options
    )

"""
_ASSERTIONS = {
    "ids": """before, after = (apply(it)["input_ids"] for it in (old, new))
assert before == after, f"the ids differ:\\n{before} {old.decode(before)!r}\\n{after} {new.decode(after)!r}\"""",
    "masks": """def trained(tokenizer):
    output = apply(tokenizer, return_assistant_tokens_mask=True)
    return [id for id, bit in zip(output["input_ids"], output["assistant_masks"]) if bit], output["assistant_masks"]

before, after = trained(old), trained(new)
assert before == after, f"the masks differ:\\n{old.decode(before[0])!r}\\n{new.decode(after[0])!r}\"""",
    "refusals": """def failure(tokenizer):
    try:
        apply(tokenizer)
    except Exception as error:
        return error

before, after = failure(old), failure(new)
assert (before is None) == (after is None), f"only one of them renders it: old {before!r}, new {after!r}\"""",
}


def describe_difference(pair: Pair, differences: list[Difference], traits: frozenset[str]) -> Finding:
    """The first difference leads. The others have the same smallest conversation, so they get a line each."""
    first = differences[0]
    rendered, aspect, tier = first.new.rendered, first.root.aspect, tier_of(traits)
    own = [side.spec.kwargs for side in (pair.old, pair.new)]
    apart = {key for ours, theirs in (own, own[::-1]) for key in ours if key not in theirs or ours[key] != theirs[key]}
    shared = {key: it for key, it in (pair.old.kwargs | pair.new.kwargs).items() if key not in apart}
    case = replace(rendered.case, kwargs=shared | rendered.case.kwargs)
    keywords = f"({own[0]!r} if tokenizer is old else {own[1]!r}) | kwargs" if apart else "kwargs"
    assertion = _APPLY.format(prompt=rendered.prompt, keywords=keywords) + _ASSERTIONS[aspect]
    details = [*filter(None, [_detail(first)]), *(_also(it) for it in differences[1:])]
    return Finding(
        id="/".join(filter(None, (aspect, first.kind, "+".join(sorted(traits - {UNSUPPORTED}))))),
        kind=first.kind,
        severity="error" if tier == "plain" else "warning",
        tier=tier,
        summary=_SUMMARIES[first.kind],
        blame=first.blame,
        case=case,
        script=f"{pair.script}\n{script_body(case, None, assertion)}",
        details=["with add_generation_prompt=True"] * rendered.prompt + details,
        strips=_strips(first),
    )


def is_confirmed(pair: Pair, finding: Finding) -> bool:
    try:
        exec(finding.script.removeprefix(pair.script), {"old": pair.old.tokenizer, "new": pair.new.tokenizer})
    except Exception as error:
        return isinstance(error, AssertionError)
    return False


def _detail(difference: Difference) -> str:
    if hunk := difference.hunk:
        if hunk.old and hunk.new:
            return f"{quoted(hunk.old)} became {quoted(hunk.new)}"
        return f"only the {'new' if hunk.new else 'old'} one writes {quoted(hunk.new or hunk.old)}"
    failure = difference.old.rendered.failure or difference.new.rendered.failure
    return f"{failure.type}: {failure.message}" if failure else ""


def _also(difference: Difference) -> str:
    blame = difference.blame
    place = f" ({blame.template}, line {blame.line})" if blame.line else ""
    return f"also{place}: {_detail(difference) or _SUMMARIES[difference.kind]}"


def _strips(difference: Difference) -> list[Strip]:
    sides, hunk = (difference.old, difference.new), difference.hunk
    if difference.root.aspect == "refusals":
        return []
    if difference.root.aspect == "masks":
        shown = [side for side in sides if side.template.has_generation_tags]
        return [_strip(side, difference.mark, side.mask) for side in shown]
    if hunk is None:
        return [_strip(side, difference.mark) for side in sides]
    marks = [
        shared_length(side.model.encode(side.rendered.text[:at]), side.rendered.ids)
        for side, at in zip(sides, (hunk.old_at, hunk.new_at), strict=True)
    ]
    # A hunk starts with a whole word, whose first tokens may be the same on both sides.
    same = shared_length(*(side.rendered.ids[mark:] for side, mark in zip(sides, marks, strict=True)))
    return [_strip(side, mark + same) for side, mark in zip(sides, marks, strict=True)]


def _strip(side: Version, mark: int | None, mask: list[int] | None = None) -> Strip:
    return strips_of(side.model, [Side(side.label, side.rendered.ids, mask=mask)], mark)[0]
