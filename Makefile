PYTHON ?= python3
BIN := .venv/bin
export DATA

.PHONY: run test lint space

run: .venv/installed
	$(BIN)/python examples/quickstart.py "$$DATA"

test: .venv/installed
	$(BIN)/python -m pytest

lint: .venv/installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

# Puts the package into space_app/ as a wheel, ready to upload.
space: .venv/installed
	rm -f space_app/*.whl
	$(BIN)/python -m build --wheel --outdir space_app

.venv/installed: pyproject.toml
	$(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --quiet --editable '.[dev]'
	touch $@
