PYTHON ?= python3
BIN := .venv/bin
LOWEST := .venv/lowest
INSTALL := $(BIN)/uv pip install --quiet --python $(BIN)/python --compile-bytecode --constraints constraints.txt

.PHONY: install demo test test-browser test-services test-install test-lowest lint docs benchmark constraints

install: .venv/.installed

demo: install
	$(BIN)/eval-pipeline demo

test: .venv/.dev
	$(BIN)/pytest -n auto

# Needs Chromium on PATH.
test-browser: .venv/.dev
	$(BIN)/pytest -m browser

# The slow tests, and those of real servers: it installs, starts and stops OpenSearch, SeaweedFS, Redis, Postgres and a
# small language model. Needs micromamba, cmake and a compiler.
test-services: .venv/.dev
	$(BIN)/pytest -m services

# Installs a wheel and a git URL on Python 3.11 and 3.13. Needs micromamba and git.
test-install: .venv/.dev
	$(BIN)/pytest -m install

# The tests, with each dependency at the lowest version that pyproject.toml allows. Those need Python 3.11 or 3.12.
test-lowest: $(BIN)/uv
	$(BIN)/uv venv --quiet --clear --python $(BIN)/python $(LOWEST)
	sed -n '/^dependencies/,/^dev = /s/.*"\([a-z][^"]*\)>=\([^",;]*\).*/\1==\2/p' pyproject.toml >$(LOWEST)/lowest.txt
	$(BIN)/uv pip install --quiet --python $(LOWEST) --compile-bytecode --constraints $(LOWEST)/lowest.txt --editable '.[dev]'
	$(LOWEST)/bin/pytest -n auto

lint: .venv/.dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-logo

docs: .venv/.dev
	$(BIN)/python docs/reference/generate.py

# Measures everything in docs/performance.md again, and rewrites its tables. Needs what test-services needs.
benchmark: .venv/.dev
	$(BIN)/python -m benchmarks

constraints: $(BIN)/uv
	$(BIN)/uv pip compile --quiet --universal --python-version 3.11 --extra dev --no-header --no-annotate \
		pyproject.toml -o constraints.txt

$(BIN)/uv:
	$(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --quiet uv

.venv/.installed: pyproject.toml constraints.txt | $(BIN)/uv
	$(INSTALL) --editable .
	@touch $@

.venv/.dev: pyproject.toml constraints.txt | $(BIN)/uv
	$(INSTALL) --editable '.[dev]'
	@touch $@ .venv/.installed
