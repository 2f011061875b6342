PYTHON ?= python3
VENV ?= .venv
PY := $(VENV)/bin/python
# More overrides for `make sweep`, such as ARGS="model=resnet50".
ARGS ?=

.PHONY: sweep ui test lint gpu-check test-cluster test-zoo

sweep: $(VENV)/.core
	$(PY) -m pipeline -m batch_size=1,8,32 prune=0,0.6 $(ARGS)

ui: $(VENV)/.core
	$(PY) -m pipeline ui

test: $(VENV)/.dev
	$(PY) -m pytest -q -n 2 --dist loadgroup

lint: $(VENV)/.dev
	$(VENV)/bin/ruff check .
	$(VENV)/bin/ruff format --check .
	$(VENV)/bin/mypy
	$(VENV)/bin/lint-imports

# GPU_PYTHON=python uses an environment that is already there, in place of $(VENV).
GPU_PYTHON ?= $(PY)
gpu-check: $(if $(filter $(PY),$(GPU_PYTHON)),$(VENV)/.dev)
	@$(GPU_PYTHON) -c "import sys, torch; sys.exit(0 if torch.cuda.is_available() else 'PyTorch finds no CUDA device here.')"
	$(GPU_PYTHON) -m pytest -q -m gpu tests/gpu
	$(GPU_PYTHON) -m pipeline -m device=cuda batch_size=1,32 prune=0,0.6 measure=quick tracking.enabled=false

# As root: the servers live in a network namespace that has only a loopback interface.
test-cluster: $(VENV)/.dev
	unshare --net sh -c 'ip link set lo up && ip address add 10.0.0.1/32 dev lo && $(PY) -m pytest -q -m cluster tests/cluster'

test-zoo: $(VENV)/.dev
	$(PY) -m pytest -q -n 2 -m zoo -rP tests/zoo

# Those on real data need ARGS="--photos FOLDER" or ARGS="--text FOLDER".
bench-%: $(VENV)/.dev
	$(PY) -m benchmarks.$* $(ARGS)

$(PY):
	$(PYTHON) -m venv $(VENV)

$(VENV)/.core: pyproject.toml | $(PY)
	$(PY) -m pip install -e .
	touch $@

$(VENV)/.dev: pyproject.toml | $(PY)
	$(PY) -m pip install -e ".[dev]"
	touch $@ $(VENV)/.core
