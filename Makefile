PYTHON ?= python3
OLDEST_PYTHON ?= python3.12
VLLM ?= vllm
VENV ?= .venv
EXTRAS ?= dev
BIN := $(VENV)/bin
SOURCE := src properties strategies reports
# A strict editable install links each file into one tree, in which mypy can follow the top-level folders. So it is
# redone whenever a file comes or goes.
INSTALLED := $(VENV)/.installed-$(shell find $(SOURCE) -type f -not -path '*__pycache__*' -not -path '*.egg-info*' | sort | cksum | cut -d' ' -f1)

# The tests of what trainers import, and of what differs between releases of transformers and huggingface_hub.
ON_OLDEST := $(addprefix tests/,runtime tito parsers released test_models.py test_loading.py test_workers.py \
	nightly/test_hub.py nightly/test_baseline.py)

# Without cached bytecode every process compiles the package again.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: zoo install lint test test-oldest test-install test-browser test-llama test-manual test-torch test-vllm baseline

zoo: $(INSTALLED)
	$(BIN)/pytest

install: $(INSTALLED)

lint: $(INSTALLED)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	MYPYPATH="$$($(BIN)/python -c 'import os, titofuzz; print(os.path.dirname(*titofuzz.__path__))')" $(BIN)/mypy --package titofuzz

test: lint
	$(BIN)/pytest tests -n auto --dist worksteal

# The oldest Python and transformers that titofuzz allows. renderers can only be installed here.
test-oldest:
	$(MAKE) install VENV=.venv-oldest PYTHON=$(OLDEST_PYTHON) PINS='transformers==5.16.*' EXTRAS=test
	.venv-oldest/bin/python -c 'import miles_tito_tokenizers, renderers'
	.venv-oldest/bin/pytest
	.venv-oldest/bin/pytest $(ON_OLDEST) -n auto --dist worksteal

test-install:
	$(PYTHON) scripts/check_install.py

test-browser: $(INSTALLED)
	$(BIN)/pytest tests -m browser

test-llama: $(INSTALLED)
	$(BIN)/pytest tests -m llama_cpp

test-manual: $(INSTALLED)
	$(BIN)/pytest tests/test_docs.py -m hub

test-vllm: $(INSTALLED)
	VLLM=$(VLLM) $(BIN)/pytest tests -m vllm

# In an environment of its own, so that the other tests show that nothing needs torch.
test-torch:
	$(MAKE) install VENV=.venv-torch EXTRAS=test,trl
	.venv-torch/bin/pytest tests -m torch

baseline: $(INSTALLED)
	$(BIN)/python scripts/update_default_baseline.py

$(INSTALLED): pyproject.toml
	test -x $(BIN)/python || $(PYTHON) -m venv $(VENV)
	$(BIN)/python -m pip install --quiet --editable '.[$(EXTRAS)]' $(PINS:%='%') --config-settings editable_mode=strict
	rm -f $(VENV)/.installed-*
	touch $@
