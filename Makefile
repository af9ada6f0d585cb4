PYTHON ?= python3
VENV := .venv
BIN := $(VENV)/bin
QUIET := --quiet --disable-pip-version-check
FOLDERS := core engines runtime evaluation networks export training workflows cli

.PHONY: test hardware-test lint gpu demo run service-stopped

# The tests start hundreds of processes, so bytecode is worth keeping.
test: $(VENV)/.tests
	PYTHONDONTWRITEBYTECODE= OMP_NUM_THREADS=1 $(BIN)/pytest -q -n 4 --dist loadgroup -m 'not toolchain' $(ARGS)

hardware-test:
	.ci/hardware $(ARGS)

lint: $(VENV)/.tests build/links/fruitjet
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-cache

# onnxruntime and onnxruntime-gpu write the same files, so the GPU's must come last. PyCUDA compiles with nvcc.
gpu: $(VENV)/.base
	PATH="$$PATH:/usr/local/cuda/bin" $(BIN)/pip install -e '.[gpu]'
	$(BIN)/pip install --force-reinstall --no-deps onnxruntime-gpu

# As typed: make would take a $ in a path or a password for one of its own variables.
override MODEL := $(value MODEL)
override SOURCE := $(value SOURCE)
export MODEL SOURCE

JETSON ?= $(wildcard /etc/nv_tegra_release)
ifeq ($(JETSON),)
FRUITJET := $(BIN)/fruitjet
demo: $(VENV)/.base
# Only a checkpoint needs PyTorch.
run: $(VENV)/$(if $(filter %.pt %.pth %.PT %.safetensors,$(lastword $(MODEL))),.export,.base)
else
# A plain .venv would not see JetPack's TensorRT, and would run on the CPU.
FRUITJET = $(or $(shell command -v fruitjet),$(error On a Jetson, this installs and starts the demo: sudo deploy/install.sh))
demo run: service-stopped
endif

ifneq ($(filter run,$(MAKECMDGOALS)),)
$(if $(and $(MODEL),$(SOURCE)),,$(error Give both, as in: make run MODEL=best.pt SOURCE=usb:0))
endif

demo:
	@$(FRUITJET) demo $(ARGS) -- $${SOURCE:+"$$SOURCE"}

run:
	@$(FRUITJET) serve $(ARGS) -- "$$MODEL" "$$SOURCE"

service-stopped:
	@! systemctl is-active --quiet fruitjet 2>/dev/null || { \
		echo "The service has the port and the GPU. See it: fruitjet address. Stop it: sudo systemctl stop fruitjet"; exit 1; }

$(BIN)/pip:
	@$(PYTHON) -m venv $(VENV)

$(VENV)/.base: setup.cfg | $(BIN)/pip
	@echo 'Installing fruitjet into $(VENV). This takes a minute, once.'
	@$(BIN)/pip install $(QUIET) -e .
	@touch $@

$(VENV)/.export: setup.cfg | $(BIN)/pip
	@echo 'Installing fruitjet and PyTorch into $(VENV). This takes several minutes, once.'
	@$(BIN)/pip install $(QUIET) -e '.[export]'
	@touch $@

$(VENV)/.tests: setup.cfg tests/requirements.txt | $(BIN)/pip
	$(BIN)/pip install -e '.[train,nvml,openvino]' -r tests/requirements.txt
	touch $@ $(VENV)/.base $(VENV)/.export

# mypy cannot follow package_dir, so it reads the folders through links with their installed names.
build/links/fruitjet:
	mkdir -p $@
	$(foreach folder,$(FOLDERS),ln -s ../../../$(folder) $@/$(folder);)
