PYTHON ?= python3
BIN := .venv/bin

.PHONY: demo test docs bench gpu oldest

demo: .venv/.installed
	$(BIN)/exactaug tune

# The tests start dozens of interpreters, which may be set to keep no bytecode.
test: docs
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/python -m compileall -q src
	$(BIN)/pytest -q

docs: .venv/.installed-dev
	$(BIN)/zensical build --strict --clean

# aeon's own requirements would hold Numba back.
bench: .venv/.installed-bench
	$(BIN)/pip install -q --no-deps aeon deprecated wrapt
	$(BIN)/python benchmarks/run.py

gpu: .venv/.installed-dev
	$(BIN)/pytest -q tests/kernels
	$(BIN)/python benchmarks/gpu.py

# Every dependency at its lower bound, in an environment of its own.
oldest: .venv-oldest/.installed
	.venv-oldest/bin/pytest -q

.venv-oldest/.installed: pyproject.toml
	$(PYTHON) -m venv --clear .venv-oldest
	sed -n '/^dependencies/,/^]/s/^ *"\([^>]*\)>=\([^",]*\).*/\1==\2/p' $< > .venv-oldest/bounds.txt
	.venv-oldest/bin/pip install -q -c .venv-oldest/bounds.txt -e ".[test]"
	touch $@

$(BIN)/python:
	$(PYTHON) -m venv .venv

.venv/.installed: pyproject.toml | $(BIN)/python
	$(BIN)/pip install -q -e .
	touch $@

.venv/.installed-%: pyproject.toml | $(BIN)/python
	$(BIN)/pip install -q -e ".[test,dev,$*]"
	touch $@ .venv/.installed
