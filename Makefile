PYTHON ?= python3
BIN := .venv/bin
INSTALL := $(BIN)/pip install --quiet --disable-pip-version-check --constraint constraints.txt

.PHONY: run test lint bench docs

run: .venv/.server
	$(BIN)/thinkmeter serve --demo

# Many tests wait for a service that they start, so cached bytecode and more workers than cores both pay.
test: lint tests/gateway/node/node_modules
	PYTHONDONTWRITEBYTECODE= $(BIN)/pytest --numprocesses 3 --dist loadgroup

# The gateway's tests use the real SDKs for Node, and are skipped where there is no npm to install them.
tests/gateway/node/node_modules: tests/gateway/node/package-lock.json
	if command -v npm >/dev/null; then cd $(@D) && npm ci --silent --ignore-scripts --no-audit --no-fund; fi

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
