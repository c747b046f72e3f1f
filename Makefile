PYTHON ?= python3
BIN := .venv/bin
INSTALL := $(BIN)/python -m pip install --quiet --constraint constraints.txt
# The workers already fill the cores. Tests of threading set their own count.
PYTEST := OMP_NUM_THREADS=1 $(BIN)/python -m pytest --numprocesses auto --maxprocesses 4 --dist worksteal

.PHONY: demo test test-triton lint parity bench installs

demo: .venv/.core
	$(BIN)/gnnkit train karate

test: .venv/.test
	$(PYTEST) -m "not parity and not triton_build"

test-triton: .venv/.triton
	TRITON_INTERPRET=1 $(PYTEST) --backend triton
	$(PYTEST) -m triton_build

lint: .venv/.test
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/lint-imports --no-cache
	$(BIN)/mypy

parity: .venv/.peers
	$(PYTEST) -m parity

bench: .venv/.peers
	$(BIN)/python -m benchmarks

installs: .venv/.build
	$(BIN)/python -m tests.installs

.venv/.core: pyproject.toml constraints.txt
	$(PYTHON) -m venv .venv
	$(INSTALL) --editable .
	touch $@

.venv/.test: .venv/.core
	$(INSTALL) --editable ".[test,lint,metis,onnx,notebooks]"
	touch $@

.venv/.build: .venv/.core
	$(INSTALL) build
	touch $@

.venv/.triton: .venv/.test
	$(INSTALL) triton
	touch $@

# torch-scatter compiles against the installed torch, which takes a C++ compiler and some minutes.
# It takes fewer without debugging symbols.
.venv/.peers: .venv/.test
	$(INSTALL) setuptools wheel
	CPPFLAGS=-g0 $(INSTALL) --no-build-isolation torch-geometric torch-scatter
	touch $@
