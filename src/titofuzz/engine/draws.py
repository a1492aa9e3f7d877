"""Draws once with Hypothesis, for all models and properties."""

# Whoever only sends the task to another process needs none of these.
__lazy_modules__ = ["hypothesis", "hypothesis.configuration", "titofuzz.strategies.conversations", "unittest.mock"]

import pickle
import tempfile
from dataclasses import dataclass
from unittest.mock import patch

from hypothesis import HealthCheck, Phase, given, seed, settings
from hypothesis.configuration import set_hypothesis_home_dir

from titofuzz.strategies.conversations import sketches
from titofuzz.strategies.sketch import Sketch

MAX_DRAWS = 1_000
"""Past this, mutation gives more for the time."""


@dataclass(frozen=True)
class Draw:
    """A task that gives the pickled sketches."""

    run_seed: int
    examples: int

    def __call__(self, _: object) -> bytes:
        return pickle.dumps(draw_sketches(self.run_seed, self.examples))


def draw_sketches(run_seed: int, examples: int) -> list[Sketch]:
    """In a process that has not used Hypothesis yet, a seed gives the same whatever else is imported or edited."""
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

    # Hypothesis mixes in literals from every local module, and has no setting against that.
    no_literals = patch("hypothesis.internal.conjecture.providers.is_local_module_file", lambda _: False, create=True)
    with no_literals, tempfile.TemporaryDirectory() as scratch:
        set_hypothesis_home_dir(scratch)
        collect()
        set_hypothesis_home_dir(None)
    return drawn
