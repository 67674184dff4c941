PYTHON ?= python3
BIN := .venv/bin
QUICK := not vllm and not sglang and not slow and not gpu and not gpu_wheel and not torch and not python39
# Tests also wait for timeouts and reboots, so on two cores a third worker fills the gaps.
WORKERS := --numprocesses 3 --dist worksteal
# Python starts hundreds of times in a test run.
unexport PYTHONDONTWRITEBYTECODE
export PATH := $(CURDIR)/$(BIN):$(PATH)

.PHONY: setup setup-all demo lint bench docs dist lock
.PHONY: test test-python39 test-torch test-vllm test-ansible test-slow test-slow-engines test-gpu
.PHONY: test-all _stand-ins _engines

setup: .venv/.installed

# Adds PyTorch, for dflash-deploy calibrate.
setup-all: .venv/.installed-all

.venv/.installed: pyproject.toml constraints.txt
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11))' || \
		{ echo 'Python 3.11 or newer is needed: try make PYTHON=python3.11' >&2; exit 1; }
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --quiet --constraint constraints.txt --editable '.[dev]'
	@touch $@

.venv/.installed-all: .venv/.installed
	$(BIN)/pip install --quiet --quiet --constraint constraints.txt --editable '.[calibrate]'
	@touch $@

demo: setup
	$(BIN)/dflash-deploy demo

lint: setup
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/lint-imports --no-logo
	$(BIN)/ansible-lint

test: lint
	$(BIN)/pytest $(WORKERS) -m '$(QUICK)'

# The hosts' side of these runs on Python 3.9, the oldest that we claim. PYTHON39 names one that you have.
ON_PYTHON39 := tests/playbooks/test_python39.py tests/playbooks/test_migration.py::test_there_and_back \
	tests/playbooks/test_operating.py tests/hosts/test_systemd.py::test_a_unit_is_replaced_across_reboots_and_put_back
test-python39: setup
	python=$(or $(PYTHON39),$$(tests/get-python39)) && \
		DFLASH_TEST_HOST_PYTHON=$$python $(BIN)/pytest $(WORKERS) $(ON_PYTHON39)

test-torch: setup-all
	$(BIN)/pytest -m 'torch and not slow and not gpu'

# Real engines take both cores, so these run one at a time.
test-vllm: setup
	$(BIN)/pytest -m 'vllm and not sglang and not slow'

# The quick tests that involve Ansible, on another ansible-core. The newest needs a newer PYTHON.
ANSIBLE ?= ansible-core==2.19.4
test-ansible: setup
	$(BIN)/uv venv --quiet --clear --python $(PYTHON) build/ansible
	$(BIN)/uv pip install --quiet --python build/ansible --editable '.[dev]' '$(ANSIBLE)'
	build/ansible/bin/ansible --version | sed -n 1p
	PATH=$(CURDIR)/build/ansible/bin:$$PATH pytest $(WORKERS) -m '$(QUICK)' tests/unit tests/playbooks tests/hosts

test-slow: setup
	$(BIN)/pytest $(WORKERS) -m 'slow and not vllm and not torch'

test-slow-engines: setup-all
	$(BIN)/pytest -m '(slow and (vllm or torch)) or sglang or gpu_wheel'

# Calibration's tests go last, since they leave a CUDA context on the card.
test-gpu: setup-all
	$(BIN)/pytest -m gpu tests/gpu tests/calibration

# An engine's imports and a fault's timeouts each leave a core idle, so the two kinds run side by side.
test-all: setup-all
	@$(MAKE) --no-print-directory --jobs 2 --keep-going _stand-ins _engines

_stand-ins: SUITES := test test-python39 test-ansible test-slow
_engines: SUITES := test-torch test-vllm test-slow-engines test-gpu
_stand-ins _engines:
	@MAKEFLAGS= bash -o pipefail -c '$(MAKE) --no-print-directory --keep-going $(SUITES) 2>&1 | sed -u "s/^/$(@:_%=%): /"'

bench: setup-all
	$(BIN)/python -m benchmarks $(PARTS)

docs: setup
	$(BIN)/python docs/settings.py

# ansible-galaxy skips links that lead out of the collection, so it is given a copy.
DIST ?= dist
dist: setup
	$(BIN)/python -m build --outdir $(DIST)
	rm -rf $(DIST)/collection && cp -rL collections/ansible_collections/dflash/deploy $(DIST)/collection
	$(BIN)/ansible-galaxy collection build --force --output-path $(DIST) $(DIST)/collection
	rm -r $(DIST)/collection

lock:
	uv pip compile --quiet --upgrade --universal --python-version 3.11 --all-extras --no-header --no-annotate \
		--output-file constraints.txt pyproject.toml
