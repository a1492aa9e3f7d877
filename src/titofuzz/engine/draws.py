"""Draws once with Hypothesis, for all models and properties."""

import tempfile

from hypothesis import HealthCheck, Phase, given, seed, settings
from hypothesis.configuration import set_hypothesis_home_dir

from titofuzz.strategies.conversations import sketches
from titofuzz.strategies.sketch import Sketch

MAX_DRAWS = 1_000
"""Past this, mutation gives more for the time."""


def draw_sketches(run_seed: int, examples: int) -> list[Sketch]:
    """Run this in a fresh process: Hypothesis mixes in literals from whichever local modules are imported."""
    drawn: list[Sketch] = []

    # Every setting is spelled out, because Hypothesis changes its defaults when CI is set.
    @seed(run_seed)
    @settings(
        max_examples=min(MAX_DRAWS, max(1, examples // 2)),
        phases=[Phase.generate],
        database=None,
        deadline=None,
        derandomize=False,
        suppress_health_check=list(HealthCheck),
    )
    @given(sketches())
    def collect(sketch: Sketch) -> None:
        drawn.append(sketch)

    with tempfile.TemporaryDirectory() as scratch:
        set_hypothesis_home_dir(scratch)
        collect()
        set_hypothesis_home_dir(None)
    return drawn
