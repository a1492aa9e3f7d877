"""Runs the helpers on the oracle's conversations, and counts how each call went."""

from collections import Counter
from random import Random

import titofuzz

from .oracle import SHAPES, Oracle, conversation


def thinking_switches(model):
    """No variables, and then each switch that changes how a prompt or a reasoning turn is written."""
    chats = [model.dialect.express(titofuzz.Case(*conversation(shape, Random(0)))) for shape in ("u", "uru", "uCt")]

    def renders(variables):
        texts = (model.render(titofuzz.Case(it.messages, it.tools, variables), True).text for it in chats)
        return tuple(text[text.find("word") :] for text in texts)

    settings = [{}, *({name: value} for name, value in model.dialect.switches)]
    return list({renders(variables): variables for variables in reversed(settings)}.values())[::-1]


def judge(model, seed, shapes=SHAPES):
    """The counts of each helper's outcomes, and its wrong results and refusals in words."""
    counts, wrong, refused, random = Counter(), [], [], Random(seed)
    tokenizer, stops = model.tokenizer, [*model.stop_ids, *model.terminator_ids]
    for variables in thinking_switches(model):
        for shape in shapes:
            case = model.dialect.express(titofuzz.Case(*conversation(shape, random)))
            oracle = Oracle(tokenizer, stops, case.messages, case.tools, model.kwargs | variables)
            if oracle.ids(case.messages, False) is None:
                continue
            for helper, outcome, words in _outcomes(oracle, shape):
                counts[helper, outcome] += 1
                if outcome != "right":
                    (wrong if outcome == "wrong" else refused).append((helper, shape, variables, words))
    return counts, wrong, refused


def _outcomes(oracle, shape):
    tokenizer, messages, options = oracle.tokenizer, oracle.messages, oracle.options
    has_samples = False
    try:
        samples = titofuzz.turn_samples(tokenizer, messages, **options)
        faults = [oracle.mask_fault(*it, [at]) for it, at in zip(samples, oracle.replies, strict=True)]
        has_samples = True
        yield _verdict("turn_samples", next(filter(None, faults), None))
    except titofuzz.RemedyError as error:
        yield "turn_samples", "refused", str(error)
    try:
        sample = titofuzz.assistant_mask(tokenizer, messages, **options)
        yield _verdict("assistant_mask", oracle.mask_fault(*sample, oracle.replies))
    except titofuzz.RemedyError as error:
        if has_samples and oracle.fits_one_sequence():
            yield "assistant_mask", "wrong", f"one sequence is possible, but {error}"
        else:
            yield "assistant_mask", "refused", str(error)
    is_same = titofuzz.encode(tokenizer, messages, **options) == oracle.ids(messages, False)
    yield _verdict("encode", None if is_same else "other ids than the template's")
    for at, end in zip(oracle.replies, [*oracle.replies[1:], len(messages)], strict=True):
        if end > at + 1 and (so_far := oracle.sampled(at)):
            helper = "bridge to results" if shape[at + 1] == "t" else "bridge to a user"
            try:
                step = messages[: at + 1], so_far, messages[at + 1 : end]
                result = titofuzz.bridge(tokenizer, *step, raise_on_decline=True, **options)
                yield _verdict(helper, oracle.bridge_fault(at, end, so_far, result))
            except titofuzz.RemedyError as error:
                yield helper, "refused", str(error)


def _verdict(helper, fault):
    return helper, "wrong" if fault else "right", fault
