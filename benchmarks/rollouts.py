"""Runs `titofuzz.bridge`, on bare tokenizers as its users call it, through thousands of rollouts for each model."""

from collections import Counter
from dataclasses import replace

from common import parser_for, write_figures

import titofuzz
from titofuzz.data.spec import Settings
from titofuzz.engine.draws import draw_sketches
from titofuzz.engine.search import Search
from titofuzz.models.library import freeze_clock
from titofuzz.models.sources import resolve
from titofuzz.properties import select_properties
from titofuzz.strategies.traits import tier_of


def plain_rounds(model, sketches):
    """Every plain tool round, whether or not the reference has a verdict on it."""
    counts = Counter()
    for trial in (titofuzz.Trial(model, sketch.bind(model.dialect)) for sketch in sketches):
        for turn in trial.turns if trial.is_supported and tier_of(trial.traits) == "plain" else ():
            if turn.shape == "call" and turn.following and turn.sampled:
                ids = turn.prompt.ids + turn.sampled
                case = turn.closed.case
                result = titofuzz.bridge(model.tokenizer, case.messages, ids, turn.following, case.tools, **case.kwargs)
                kind = "plain_parallel_rounds" if len(turn.message["tool_calls"]) > 1 else "plain_single_call_rounds"
                counts.update({kind: 1, f"{kind}_declined": int(result is None)})
    return dict(counts)


def main():
    parser = parser_for(__doc__)
    parser.add_argument("--rollouts", type=int, default=5_000, help="distinct conversations for each model")
    parser.add_argument("--only", default="", help="just the models with this in their path; nothing is saved")
    options = parser.parse_args()
    freeze_clock()
    sketches, figures = draw_sketches(0, options.rollouts // 5), {}
    for source in [*sorted((options.data / "zoo").iterdir()), options.data / "templates/trl/glm4moe.jinja"]:
        if options.only not in str(source):
            continue
        model = titofuzz.load_model(replace(resolve(str(source)), bridge=titofuzz.bridge))
        (result,) = Search(model, select_properties(["rollout"]), Settings(examples=options.rollouts)).run(sketches)
        figures[model.spec.name] = {
            "status": result.status,
            "rollouts": result.cases,
            "findings": [finding.id for finding in result.findings],
            "remark": result.reason,
            **plain_rounds(model, sketches),
        }
    if options.only:
        print(figures)
    else:
        write_figures("rollouts", figures)


if __name__ == "__main__":
    main()
