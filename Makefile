PYTHON ?= python3
VENV ?= .venv
BIN = $(VENV)/bin

.PHONY: benchmark demo test lint

demo: $(VENV)/.core
	$(BIN)/lanewise bench

test: $(VENV)/.test
	$(BIN)/pytest -q -n 2

benchmark: $(VENV)/.peers
	$(BIN)/python -m benchmarks all

lint: $(VENV)/.lint
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

$(VENV)/.core: pyproject.toml
	$(PYTHON) -m venv $(VENV)
	$(BIN)/python -m pip install -q "pip>=25.1"
	$(BIN)/pip install -q -e .
	touch $@

$(VENV)/.test: $(VENV)/.core
	$(BIN)/pip install -q -e ".[mpi,partition,plot]" --group test
	touch $@

$(VENV)/.lint: $(VENV)/.test
	$(BIN)/pip install -q --group lint
	touch $@

$(VENV)/.peers: $(VENV)/.test
	$(BIN)/pip install -q --group peers --group examples
	touch $@
