import copy
from dataclasses import replace
from functools import cache

import pytest

from titofuzz import Model, load_model
from titofuzz.data.spec import Settings
from titofuzz.engine.draws import draw_sketches
from titofuzz.engine.search import Search
from titofuzz.properties import select_properties


@pytest.fixture(scope="session")
def model_of(request):
    """A built-in model, a real one, or a template of trl's, optionally on another's vocabulary. Each loads once."""

    @cache
    def loaded(name):
        if name.startswith("builtin:"):
            return load_model(name)
        data = request.getfixturevalue("data")
        return load_model(data / (f"templates/{name}.jinja" if "/" in name else f"zoo/{name}"))

    def get(name, template=None, **entry):
        model = loaded(name)
        tokenizer = copy.copy(model.tokenizer)
        if template:
            tokenizer.chat_template = template if "{" in template else loaded(template).tokenizer.chat_template
        return Model(tokenizer, replace(model.spec, **entry), model.origin)

    return get


@pytest.fixture(scope="session")
def cell(model_of):
    """One property's result on one of those models."""
    sketches = draw_sketches(0, 25)

    def run(property, name, template=None, **entry):
        search = Search(model_of(name, template, **entry), select_properties([property]), Settings(examples=25))
        return search.run(sketches)[0]

    return run
