PYTHON ?= python3
DATA ?= $(error set DATA to the folder with the data sets; see docs/benchmarks.md)
BIN := .venv/bin

.PHONY: demo test bench-quality lint setup prerequisites

demo: setup
	$(BIN)/streamtrain demo

test: lint setup
	$(BIN)/pytest

bench-quality: .venv/installed
	$(BIN)/python -m benchmarks.quality $(DATA) $(STUDIES)

lint: .venv/installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

setup: .venv/installed
	@$(BIN)/streamtrain jars

.venv/installed: pyproject.toml | prerequisites
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --editable '.[dev]'
	@touch $@

# Checked first, so that nobody waits for the install to learn that Java is missing.
prerequisites:
	@$(PYTHON) -c 'import sys; sys.version_info >= (3, 11) or sys.exit("Python 3.11 or newer is needed: run make PYTHON=python3.11")'
	@$(PYTHON) -m connectors.java
