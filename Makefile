PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
COMMA := ,
# NVIDIA's ptxas wheel is large, so it is fetched only where the system has no ptxas.
PTXAS := $(if $(shell command -v ptxas),,$(COMMA)ptxas)

.PHONY: demo test lint gpu

demo: $(VENV)/.installed
	$(BIN)/mmair gemm

test: lint
	$(BIN)/pytest -q -n auto

lint: $(VENV)/.installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

gpu: $(VENV)/.installed-bench
	$(BIN)/python -m tests.gpu

$(VENV)/.installed: pyproject.toml
	$(PYTHON) -m venv $(VENV)
	$(BIN)/pip install -q -e .
	touch $@

$(VENV)/.installed-dev: $(VENV)/.installed
	$(BIN)/pip install -q -e '.[dev$(PTXAS)]'
	touch $@

$(VENV)/.installed-bench: $(VENV)/.installed
	$(BIN)/pip install -q -e '.[bench$(PTXAS)]'
	touch $@
