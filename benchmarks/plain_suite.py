"""The yardstick: the same strategies and properties as an ordinary Hypothesis suite would run them."""

import time

from hypothesis import HealthCheck, Phase, given, seed, settings

from titofuzz import Trial
from titofuzz.data.rendering import Failure, Rendered
from titofuzz.strategies import cases

SETTINGS = settings(database=None, deadline=None, suppress_health_check=list(HealthCheck), report_multiple_bugs=False)


def unaccelerated(model):
    """Makes the model render through `apply_chat_template` and encode through the tokenizer, with no caches."""

    def encode(text):
        return model.tokenizer.encode(text, add_special_tokens=False)

    def render(case, prompt=False):
        try:
            return Rendered(case, prompt, model.apply(case, add_generation_prompt=prompt, tokenize=False), None, encode)
        except Exception as error:
            failure = Failure(type(error).__name__ == "TemplateError", type(error).__name__, str(error), None)
            return Rendered(case, prompt, "", failure, encode)

    model.render, model.encode = render, encode
    return model


def is_applicable(property, model):
    return not (property.inapplicable and property.inapplicable(model))


def count_checks(model, properties, examples):
    """One `@given` for a model, whose cases and renders all properties share.

    To its advantage, it neither stops at a violation nor shrinks.
    """
    asserted = set()

    @seed(0)
    @settings(SETTINGS, max_examples=examples, phases=[Phase.generate])
    @given(cases(model, "hostile"))
    def test(case):
        trial = Trial(model, case)
        asserted.update((it.name, case.key()) for it in properties if list(it.outcomes(trial)))

    test()
    return len(asserted)


def shrink_with_hypothesis(model, find, run_seed):
    """The first failing case, the one that Hypothesis shrinks it to, and the seconds between them."""
    failures = []

    @seed(run_seed)
    @settings(SETTINGS, max_examples=2000, phases=[Phase.generate, Phase.shrink])
    @given(cases(model, "hostile"))
    def test(case):
        if find(case):
            failures.append((case, time.process_time()))
            raise AssertionError

    try:
        test()
    except AssertionError:
        return failures[0][0], failures[-1][0], failures[-1][1] - failures[0][1]
    return None
