PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
INSTALLED := $(VENV)/.installed
ROBUSTBENCH := robustbench==1.1.1
TESTED_TORCH := torch==2.14.1
UV ?= .venv-uv/bin/uv
NEWEST ?= .venv-newest
PYTEST_ARGS ?= --numprocesses 2 --dist worksteal
MARKS ?= not exhaustive

.PHONY: install demo test test-all test-newest constraints lint configs patch reference

install: $(INSTALLED)

# robustbench comes without its requirements, since they would downgrade timm.
$(INSTALLED): setup.cfg pyproject.toml constraints.txt
	$(PYTHON) -m venv $(VENV)
	$(BIN)/python -m pip install --constraint constraints.txt --editable ".[benchmark,clip,dev,onnx,service,tensorboard,video]"
	$(BIN)/python -m pip install --no-deps $(ROBUSTBENCH)
	touch $@

demo: install
	$(BIN)/cuplot demo

# The tests start many processes, which should not each compile the source. The MALLOC settings
# make glibc keep freed tensors' memory, since fetching it again is slow in a virtual machine.
test: install
	$(BIN)/python -m compileall -q cuplot_plugin
	OMP_NUM_THREADS=1 PYTHONPATH=$(CURDIR)/tests/startup MALLOC_MMAP_THRESHOLD_=33554432 \
		MALLOC_TRIM_THRESHOLD_=1000000000 $(BIN)/python -m pytest -m "$(MARKS)" $(PYTEST_ARGS)

test-all:
	$(MAKE) test MARKS=

.venv-uv/bin/uv:
	$(PYTHON) -m venv .venv-uv
	.venv-uv/bin/python -m pip install uv

# Test each extra, and then the whole package, with the newest libraries that resolve.
test-newest: $(UV)
	$(UV) venv --allow-existing --python $(PYTHON) $(NEWEST)
	UV=$(abspath $(UV)) ROBUSTBENCH=$(ROBUSTBENCH) .ci/newest $(abspath $(NEWEST)) $(PYTEST_ARGS)

# Pin the newest versions that fit the tested torch. With UPGRADE= set empty, the present pins stay.
UPGRADE ?= --upgrade
constraints: $(UV)
	echo $(TESTED_TORCH) | $(UV) pip compile setup.cfg --extra benchmark --extra dev --extra onnx \
		--extra clip --extra service --extra tensorboard --extra video \
		--constraints - --universal --python $(PYTHON) --python-version 3.11 --fork-strategy fewest \
		$(UPGRADE) --quiet --no-annotate --custom-compile-command "make constraints" --output-file constraints.txt

configs: install
	$(BIN)/python -m tools.routine_configs

patch: install
	$(BIN)/python -m cuplot_plugin.host.patch > patches/cuplot.patch

reference: install
	$(BIN)/python -m tools.key_reference > docs/keys.md

lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports
