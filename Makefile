PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
INSTALLED := $(VENV)/.installed

.PHONY: install demo test lint configs patch reference

install: $(INSTALLED)

$(INSTALLED): setup.cfg pyproject.toml
	$(PYTHON) -m venv $(VENV)
	$(BIN)/python -m pip install --editable ".[benchmark,dev,onnx]"
	touch $@

demo: install
	$(BIN)/cuplot demo

test: install
	OMP_NUM_THREADS=1 $(BIN)/python -m pytest --numprocesses 2 --dist worksteal

configs: install
	$(BIN)/python -m cuplot_plugin.config.routine

patch: install
	$(BIN)/python -m cuplot_plugin.host.patch > patches/cuplot.patch

reference: install
	$(BIN)/python -m cuplot_plugin.config.reference > docs/keys.md

lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports
