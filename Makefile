PYTHON ?= python3
BIN := .venv/bin
INSTALL := $(BIN)/pip install --quiet --disable-pip-version-check --constraint constraints.txt

.PHONY: run test lint bench docs

run: .venv/.server
	$(BIN)/thinkmeter serve --demo

# Many tests wait for a service that they start, so cached bytecode and more workers than cores both pay.
test: lint
	PYTHONDONTWRITEBYTECODE= $(BIN)/pytest --numprocesses 3 --dist loadgroup

lint: .venv/.dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

bench: .venv/.dev
	$(BIN)/python -m benchmarks

docs: .venv/.dev
	$(BIN)/python -m docs.generate

$(BIN)/pip:
	$(PYTHON) -m venv .venv

.venv/.server: pyproject.toml constraints.txt | $(BIN)/pip
	$(INSTALL) --editable ".[server]"
	touch $@

.venv/.dev: pyproject.toml constraints.txt | $(BIN)/pip
	$(INSTALL) --editable ".[server,dev]"
	touch $@ .venv/.server
