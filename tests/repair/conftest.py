"""Small templates with the faults that real ones have, and the oracle that judges their repairs."""

import importlib.util
import sys
from pathlib import Path

import pytest

from titofuzz.models.loading import load_model
from titofuzz.repair.editing import edit
from titofuzz.repair.names import chosen_repairs


@pytest.fixture(scope="session")
def oracle():
    """It uses transformers alone."""
    path = Path(__file__).parents[2] / "benchmarks" / "repair_oracle.py"
    spec = importlib.util.spec_from_file_location("repair_oracle", path)
    module = sys.modules[spec.name] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


@pytest.fixture
def drafted(template_file):
    """The screened edits of a template, without the search that proves them."""

    def draft(source, *edits, only=None, also=()):
        return edit(load_model(template_file(source, *edits)), {only} if only else chosen_repairs(also), {})

    return draft
