"""Makes bare `pytest` run zoo.toml: one test per model and property. `pytest tests` tests titofuzz itself.

A function decorated with `titofuzz.register_property` here becomes one more test for every model.
"""

import os
import sys
from pathlib import Path

import pytest

from titofuzz import pytest_plugin

# Containers often turn cached bytecode off. pytest would then parse and rewrite all of Hypothesis on every run.
sys.dont_write_bytecode = False
os.environ.pop("PYTHONDONTWRITEBYTECODE", None)

# A path that is named on the command line is collected all the same.
collect_ignore = [path.name for path in Path(__file__).parent.iterdir() if path.name != "zoo.toml"]


def pytest_addoption(pluginmanager: pytest.PytestPluginManager) -> None:
    """The plugin's entry point is passed over under PYTEST_DISABLE_PLUGIN_AUTOLOAD."""
    if not pluginmanager.is_registered(pytest_plugin):
        pluginmanager.register(pytest_plugin, "titofuzz")
