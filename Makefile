PYTHON ?= python3
BIN := .venv/bin

.PHONY: demo test docs bench gpu

demo: .venv/.installed
	$(BIN)/exactaug tune

test: docs
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/pytest -q

docs: .venv/.installed-dev
	$(BIN)/zensical build --strict --clean

bench: .venv/.installed-bench
	$(BIN)/python benchmarks/run.py

gpu: .venv/.installed-dev
	$(BIN)/pytest -q tests/kernels
	$(BIN)/python benchmarks/gpu.py

$(BIN)/python:
	$(PYTHON) -m venv .venv

.venv/.installed: pyproject.toml | $(BIN)/python
	$(BIN)/pip install -q -e .
	touch $@

.venv/.installed-%: pyproject.toml | $(BIN)/python
	$(BIN)/pip install -q -e ".[dev,$*]"
	touch $@ .venv/.installed
