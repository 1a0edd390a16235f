# Every target sets up what it needs in .venv, from a bare python3 and a C compiler.
PYTHON ?= python3
BIN := .venv/bin
SOURCES := setup.py pyproject.toml $(wildcard fastopt/*/*.pyx fastopt/*/*.pxd)

.PHONY: demo test lint bench clean

demo: .venv/built
	$(BIN)/fastopt demo

test: lint
	$(BIN)/pytest

lint: .venv/dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

bench: .venv/dev
	$(BIN)/pytest bench

clean:
	rm -rf .venv build dist *.egg-info fastopt/*/*.so

$(BIN)/pip:
	$(PYTHON) -m venv .venv

.venv/built: $(SOURCES) | $(BIN)/pip
	$(BIN)/pip install --quiet --editable .
	touch $@

.venv/dev: $(SOURCES) | $(BIN)/pip
	$(BIN)/pip install --quiet --editable '.[dev]'
	touch .venv/built $@
