PYTHON ?= python3
VENV ?= .venv
PY := $(VENV)/bin/python
# More overrides for `make sweep`, such as ARGS="model=resnet50".
ARGS ?=
TORCH_CPU_INDEX ?= https://download.pytorch.org/whl/cpu
# Runs on two cores the tests whose markers match, without those that need more than the development environment.
run_tests = $(PY) -m pytest -q -n 2 --dist loadgroup -m "$(1) and not (cluster or zoo or gpu_wheels or triton)"

.PHONY: sweep ui test test-quick test-acceptance lint docs gpu-check gpu-bundle test-gpu-wheels test-cluster test-triton test-zoo

sweep: $(VENV)/.core
	$(PY) -m pipeline -m batch_size=1,8,32 prune=0,0.6 $(ARGS)

ui: $(VENV)/.core
	$(PY) -m pipeline ui

# The tests start hundreds of processes, each of which would compile the source where Python keeps no bytecode.
test: $(VENV)/.dev
	$(PY) -m compileall -q pipeline
	$(call run_tests,not acceptance)

test-quick: $(VENV)/.dev
	$(call run_tests,not slow)

test-acceptance: $(VENV)/.dev
	$(call run_tests,acceptance)

lint: $(VENV)/.dev
	$(VENV)/bin/ruff check .
	$(VENV)/bin/ruff format --check .
	$(VENV)/bin/mypy
	$(VENV)/bin/lint-imports

# The table of keys in the reference is written from their declarations.
docs: $(VENV)/.dev
	$(PY) -m pipeline.driver.config.key_help docs/reference.md

# An environment of its own, since ONNX Runtime's GPU wheel replaces the CPU's. GPU_PYTHON=python uses one that is there.
GPU_PYTHON ?= .venv-gpu/bin/python
gpu-check: $(if $(filter .venv-gpu/%,$(GPU_PYTHON)),.venv-gpu/.installed)
	$(GPU_PYTHON) -m benchmarks.gpu_check $(ARGS)

.venv-gpu/.installed: pyproject.toml
	$(PYTHON) -m venv .venv-gpu
	.venv-gpu/bin/python -m pip install -e ".[hf,onnxruntime-gpu,server]" pytest
	.venv-gpu/bin/python -m pip install -e ".[tensorrt]" || echo "Going on without TensorRT."
	touch $@

# For a machine with PyTorch and no network. FOR_PYTHON is the version of its Python.
FOR_PYTHON ?= 3.12
gpu-bundle:
	$(PYTHON) scripts/gpu_bundle.py --python $(FOR_PYTHON) $(ARGS)

test-gpu-wheels: $(VENV)/.dev
	$(PY) -m pip install --quiet --upgrade --no-deps --target $(VENV)/gpu-wheels onnxruntime-gpu
	GPU_WHEELS=$(VENV)/gpu-wheels $(PY) -m pytest -q -m gpu_wheels tests/gpu_wheels

# As root: the servers live in a network namespace that has only a loopback interface.
test-cluster: $(VENV)/.dev
	unshare --net sh -c 'ip link set lo up && ip address add 10.0.0.1/32 dev lo && $(PY) -m pytest -q -m cluster tests/cluster'

# NVIDIA's wheel holds a real tritonserver, whose Python back end needs NumPy 1 and so an environment of its own.
TRITON_VENV ?= $(VENV)/triton
test-triton: $(VENV)/.dev
	$(PYTHON) -m venv $(TRITON_VENV)
	$(TRITON_VENV)/bin/python -m pip install --quiet nvidia-pytriton
	TRITON_VENV=$(abspath $(TRITON_VENV)) $(PY) -m pytest -q -m triton tests/triton

test-zoo: $(VENV)/.dev
	$(PY) -m pytest -q -n 2 -m zoo -rP tests/zoo tests/test_conformance.py

# Those on real data need ARGS="--photos FOLDER" or ARGS="--text FOLDER".
bench-%: $(VENV)/.dev
	$(PY) -m benchmarks.$* $(ARGS)

$(PY):
	$(PYTHON) -m venv $(VENV)

$(VENV)/.core: pyproject.toml | $(PY)
	$(PY) scripts/cpu_torch.py $(TORCH_CPU_INDEX)
	$(PY) -m pip install -e .
	touch $@

$(VENV)/.dev: pyproject.toml | $(PY)
	$(PY) -m pip install -e ".[dev]"
	touch $@ $(VENV)/.core
