PYTHON ?= python3
VENV ?= .venv
EXTRAS ?= [dev]
BIN := $(VENV)/bin
SOURCE := src properties strategies reports
# A strict editable install links each file, which lets mypy follow the top-level folders. So it is redone whenever
# a file comes or goes.
INSTALLED := $(VENV)/.installed-$(shell find $(SOURCE) -type f -not -path '*__pycache__*' -not -path '*.egg-info*' | sort | cksum | cut -d' ' -f1)

.PHONY: zoo install test test-oldest test-install lint baseline

zoo: $(INSTALLED)
	$(BIN)/pytest

install: $(INSTALLED)

test: lint
	$(BIN)/pytest tests -n auto

# Training stacks pin this release of transformers.
test-oldest:
	$(MAKE) install VENV=.venv-oldest PINS='transformers==4.57.*' EXTRAS=
	.venv-oldest/bin/pytest zoo.toml tests/nightly/test_baseline.py tests/nightly/test_hub.py

test-install:
	$(PYTHON) scripts/check_install.py

baseline: $(INSTALLED)
	$(BIN)/python scripts/update_default_baseline.py

lint: $(INSTALLED)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy $(SOURCE)

$(INSTALLED): pyproject.toml
	test -x $(BIN)/python || $(PYTHON) -m venv $(VENV)
	$(BIN)/python -m pip install --quiet --editable '.$(EXTRAS)' $(PINS:%='%') --config-settings editable_mode=strict
	rm -f $(VENV)/.installed-*
	touch $@
