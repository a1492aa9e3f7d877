"""Compares the helpers' ids and masks with those of renderers, and lets the tests' oracle explain each difference.

A family whose vocabulary is not in the zoo gets a stand-in, with the tokens that its renderer asks for. gpt-oss is left
out, since its renderer downloads a vocabulary.
"""

import re
import sys
from collections import Counter
from difflib import SequenceMatcher
from itertools import groupby
from pathlib import Path
from random import Random

from common import parser_for, write_figures
from renderers import build_training_sample, configs, create_renderer

import titofuzz

sys.path.append(str(Path(__file__).parents[1]))
from tests.runtime.oracle import SHAPES, Oracle, conversation, runs_of

FAMILIES = {
    "qwen3": "zoo/qwen3",
    "gemma4": "zoo/gemma4",
    "deepseek-v3": "zoo/deepseek-v3",
    "llama-3": "trl/llama3_2",
    "qwen3-instruct-2507": "trl/qwen3_instruct_2507",
    "qwen3-thinking-2507": "trl/qwen3_thinking_2507",
    "prime-qwen3": "hub/PrimeIntellect-Qwen3-0.6B",
    "qwen3-vl": "trl/qwen3_vl",
    "qwen3.5": "trl/qwen3_5_think",
    "qwen3.6": "trl/qwen3_6",
    "qwen3.8": "trl/qwen3_8",
    "glm-4.5": "trl/glm4moe",
    "glm-5": "trl/glm5",
    "glm-5.1": "trl/glm5_1",
    "glm-5.3": "trl/glm5_3",
    "glm-5.3-flash": "trl/glm5_3_flash",
    "minimax-m2": "hub/MiniMaxAI-MiniMax-M2.5",
    "deepseek-r1": "trl/deepseek_r1_distill",
    "deepseek-v4.1": "trl/deepseekv4_1_flash",
    "hy3": "hub/tencent-Hy3",
    "intellect-3": "hub/PrimeIntellect-INTELLECT-3",
    "inkling": "trl/inkling",
    "kimi-k2": "hub/moonshotai-Kimi-K2-Instruct",
    "kimi-k2.5": "hub/moonshotai-Kimi-K2.5",
    "laguna-xs.2": "hub/poolside-Laguna-XS.2",
    "laguna-xs-2.1": "hub/poolside-Laguna-XS-2.1",
    "laguna-s-2.1": "hub/poolside-Laguna-S-2.1",
    "nemotron-3": "trl/nemotron_3_nano",
    "nemotron-3-ultra": "trl/nemotron_3_ultra",
    "nemotron-3.5": "trl/nemotron_3_5_lightning",
    "muse-glimmer": "trl/muse_glimmer",
}


def renderer_for(family, model):
    while True:
        try:
            return create_renderer(model.tokenizer, configs.config_from_name(family))
        except (AssertionError, ValueError, KeyError) as error:
            missing = re.search(r"'(\S+)'", str(error))
            if not (model.stand_in and missing and model.tokenizer.add_tokens([missing[1]], special_tokens=True)):
                raise


def kind_of(fault):
    return re.sub(r"^reply \d+ |[:'\"].*|(?<=trained as).*|^\d+ (?=trained)| for \d+ replies", "", fault).strip()


def shown(oracle, ids, mask):
    """The text, with each trained run between « and »."""
    runs = groupby(zip(ids, mask, strict=True), key=lambda pair: pair[1])
    return "".join(("«{}»" if bit else "{}").format(oracle.text([id for id, _ in run])) for bit, run in runs)


def first_difference(*texts):
    changes = (it for it in SequenceMatcher(None, *texts, autojunk=False).get_opcodes() if it[0] != "equal")
    _, start, end, their_start, their_end = next(changes, (None, 0, 0, 0, 0))
    return (
        f"{texts[0][max(0, start - 20) : end + 20]!r} against {texts[1][max(0, their_start - 20) : their_end + 20]!r}"
    )


def compare_samples(oracle, renderer):
    """Up to the last trained id, since one of the two may add whitespace after it."""
    try:
        ours = titofuzz.assistant_mask(oracle.tokenizer, oracle.messages, **oracle.options)
    except titofuzz.RemedyError:
        ours = None
    sample = build_training_sample(renderer, oracle.messages, ensure_final_stop=True, **oracle.options)
    theirs = list(sample.token_ids), list(map(int, sample.loss_mask))
    ours, theirs = (it and tuple(part[: runs_of(it[1])[-1][1]] for part in it) for it in (ours, theirs))
    if ours == theirs:
        return "same", None
    who = "titofuzz is right" if ours else "titofuzz refuses"
    if ours and oracle.mask_fault(*ours, oracle.replies):
        return "titofuzz is wrong", None
    if fault := oracle.mask_fault(*theirs, oracle.replies):
        example = ours and first_difference(*(shown(oracle, *it) for it in (ours, theirs)))
        return f"{who}; renderers: {kind_of(fault)}", example
    return f"{who}; renderers is right", ours and first_difference(*(shown(oracle, *it) for it in (ours, theirs)))


def compare_bridges(oracle, renderer):
    messages = oracle.messages
    for at, end in zip(oracle.replies, [*oracle.replies[1:], len(messages)], strict=True):
        try:
            ids, mask = titofuzz.turn_samples(oracle.tokenizer, messages, train=[at], **oracle.options)[0]
        except titofuzz.RemedyError:
            continue
        if answers := messages[at + 1 : end]:
            ours = titofuzz.bridge(oracle.tokenizer, messages[: at + 1], ids, answers, **oracle.options)
            theirs = renderer.bridge_to_next_turn(ids[: mask.index(1)], ids[mask.index(1) :], answers, **oracle.options)
            theirs = theirs and list(theirs.token_ids)
            if ours == theirs:
                yield "same", None
            elif not (ours and theirs):
                yield f"{'renderers' if ours else 'titofuzz'} declines a {answers[0]['role']} message", None
            else:
                wrong = [
                    name
                    for name, it in (("titofuzz", ours), ("renderers", theirs))
                    if oracle.bridge_fault(at, end, ids, it)
                ]
                example = first_difference(*(oracle.text(it[len(ids) :]) for it in (ours, theirs)))
                yield f"not the template's ids: {' and '.join(wrong) or 'neither'}", example


def main():
    options = parser_for(__doc__).parse_args()
    totals, families = {"samples": Counter(), "bridges": Counter()}, {}
    for family, name in FAMILIES.items():
        model = titofuzz.load_model(options.data / (name if name.startswith("zoo/") else f"templates/{name}.jinja"))
        try:
            renderer = renderer_for(family, model)
        except Exception as error:
            families[family] = f"its renderer cannot be made: {error}"
            continue
        counts, examples, random = Counter(), {}, Random(0)
        for shape in SHAPES:
            case = model.dialect.express(titofuzz.Case(*conversation(shape, random)))
            stops = [*model.stop_ids, *model.terminator_ids]
            oracle = Oracle(model.tokenizer, stops, case.messages, case.tools, {})
            if oracle.ids(case.messages, False) is None:
                continue
            try:
                outcomes = {
                    "samples": [compare_samples(oracle, renderer)],
                    "bridges": list(compare_bridges(oracle, renderer)),
                }
            except (ValueError, TypeError, IndexError) as error:
                outcomes = {"samples": [("renderers raises", str(error))]}
            for part, (outcome, example) in ((part, it) for part, found in outcomes.items() for it in found):
                totals[part][outcome] += 1
                counts[f"{part}: {outcome}"] += 1
                examples.setdefault(f"{part}: {outcome}", example)
        families[family] = {
            key: f"{count}, as in {examples[key]}" if examples[key] else count for key, count in counts.items()
        }
    write_figures("helpers_renderers", totals | {"families": families})


if __name__ == "__main__":
    main()
