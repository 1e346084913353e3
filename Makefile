# Each target sets up what it needs, in a virtual environment made from constraints.txt.
VERSION := $(shell cat .python-version)
# The computer's own Python of that version, or else one that is fetched from conda-forge.
FETCHED_PYTHON = build/python$(VERSION)/bin/python
PYTHON ?= $(shell python$(VERSION) -c 'import ensurepip' 2>/dev/null && echo python$(VERSION) || echo $(FETCHED_PYTHON))
VENV ?= .venv
BIN = $(VENV)/bin
INSTALL ?= $(BIN)/pip install
TOOLS = build/tools
ARCH ?= x86_64
# PyPI's torch for Linux brings gigabytes of CUDA libraries. Without a GPU, PyTorch's own CPU build is tried first.
TORCH_CPU_INDEX ?= https://download.pytorch.org/whl/cpu
# Without a bytecode cache, each process that a test starts would compile the project again.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: demo test lint benchmarks gpu package check-package

demo: $(VENV)/ready
	$(BIN)/damsight demo

test: $(VENV)/ready
	$(BIN)/pytest -n 3 --dist worksteal

lint: $(VENV)/ready
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/mypy --config-file .ci/mypy-windows.ini
	$(BIN)/lint-imports

benchmarks: $(VENV)/ready
	$(BIN)/python -m benchmarks

gpu: $(VENV)/ready
	$(BIN)/pytest -m cuda
	$(BIN)/python -m benchmarks.teachers --device cuda

package: $(TOOLS)/ready
	$(TOOLS)/bin/python -m deploy.build_package $(ARCH)

check-package: package $(VENV)/ready
	$(BIN)/python -m deploy.check_package

$(VENV)/ready: pyproject.toml constraints.txt .python-version | $(filter $(FETCHED_PYTHON),$(PYTHON))
	$(PYTHON) -m venv --clear $(VENV)
	[ -z "$(TORCH_CPU_INDEX)" ] || nvidia-smi >/dev/null 2>&1 || \
		$(BIN)/pip install --quiet --no-deps --retries 0 --index-url $(TORCH_CPU_INDEX) --constraint constraints.txt torch || \
		echo "The CPU build of torch is not available, so PyPI's is used."
	$(INSTALL) --quiet --constraint constraints.txt --editable ".[train,postgres,dev]"
	touch $@

$(FETCHED_PYTHON): | $(TOOLS)/ready
	$(TOOLS)/bin/python -m deploy.fetch_python build/python$(VERSION)

$(TOOLS)/ready: deploy/requirements.txt
	python3 -m venv --clear $(TOOLS)
	$(TOOLS)/bin/pip install --quiet --requirement $<
	touch $@
