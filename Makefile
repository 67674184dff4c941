PYTHON ?= python3
BIN := .venv/bin
# Python starts hundreds of times in a test run.
unexport PYTHONDONTWRITEBYTECODE
export PATH := $(CURDIR)/$(BIN):$(PATH)

.PHONY: setup setup-all demo lint test test-vllm test-all lock bench

setup: .venv/.installed

# The project has no optional extras yet, so there is nothing to add.
setup-all: setup

.venv/.installed: pyproject.toml constraints.txt
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11))' || \
		{ echo 'Python 3.11 or newer is needed: try make PYTHON=python3.11' >&2; exit 1; }
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --quiet --constraint constraints.txt --editable '.[dev]'
	@touch $@

demo: setup
	$(BIN)/dflash-deploy demo

lint: setup
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/ansible-lint

test: lint
	$(BIN)/pytest --numprocesses 2 --dist worksteal -m 'not vllm and not sglang and not slow and not gpu_wheel'

# Real engines take both cores, so these run one at a time.
test-vllm: setup
	$(BIN)/pytest -m 'vllm and not sglang and not slow'

test-all: test test-vllm
	$(BIN)/pytest --numprocesses 2 -m 'slow and not vllm'
	$(BIN)/pytest -m 'slow and vllm'
	$(BIN)/pytest -m sglang
	$(BIN)/pytest -m gpu_wheel

bench: setup
	$(BIN)/python -m benchmarks $(PARTS)

lock:
	uv pip compile --quiet --upgrade --universal --python-version 3.11 --extra dev --no-header --no-annotate \
		--output-file constraints.txt pyproject.toml
