PYTHON ?= python3
BIN := .venv/bin
export DATA

.PHONY: run test test-quick test-install test-lowest lint space

run: .venv/installed
	$(BIN)/python examples/quickstart.py "$$DATA"

test: .venv/installed
	$(BIN)/python -m pytest --numprocesses 2 --dist loadfile --no-loadscope-reorder

test-quick: .venv/installed
	$(BIN)/python -m pytest --numprocesses 2 --dist loadfile --no-loadscope-reorder -m "not slow"

test-install: .venv/installed
	PATH="$(CURDIR)/$(BIN):$$PATH" .ci/fresh-install

# The same tests, with each dependency at its lower bound.
test-lowest: .venv/installed
	$(BIN)/uv venv --clear --python $(BIN)/python build/lowest
	$(BIN)/uv pip compile --quiet --python build/lowest --resolution lowest-direct pyproject.toml -o build/lowest/pins.txt
	$(BIN)/uv pip install --python build/lowest --constraints build/lowest/pins.txt --editable '.[dev]'
	build/lowest/bin/python -m pytest

lint: .venv/installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

# Puts the package into space_app/, for those who upload it themselves and not with push-space.
space:
	rm -rf space_app/hf_iod
	cp -R hf_iod space_app/
	cp -R model_cards space_app/hf_iod/

.venv/installed: pyproject.toml
	$(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --quiet uv
	$(BIN)/uv pip install --quiet --python $(BIN)/python --editable '.[dev]'
	touch $@
