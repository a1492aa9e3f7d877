PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
SOURCE := src properties strategies reports
# A strict editable install links each file, which lets mypy follow the top-level folders. So it is redone whenever
# a file comes or goes.
INSTALLED := $(VENV)/.installed-$(shell find $(SOURCE) -type f -not -path '*__pycache__*' -not -path '*.egg-info*' | sort | cksum | cut -d' ' -f1)

.PHONY: zoo install test lint

zoo: $(INSTALLED)
	$(BIN)/pytest

install: $(INSTALLED)

test: lint
	$(BIN)/pytest tests -n auto

lint: $(INSTALLED)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy $(SOURCE)

$(INSTALLED): pyproject.toml
	test -x $(BIN)/python || $(PYTHON) -m venv $(VENV)
	$(BIN)/python -m pip install --quiet --editable '.[dev]' --config-settings editable_mode=strict
	rm -f $(VENV)/.installed-*
	touch $@
