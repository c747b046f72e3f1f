PYTHON ?= python3
BIN := .venv/bin
INSTALL := $(BIN)/python -m pip install --quiet --constraint constraints.txt
# The workers already fill the cores. Tests of threading set their own count.
PYTEST := OMP_NUM_THREADS=1 $(BIN)/python -m pytest --numprocesses auto --maxprocesses 4 --dist worksteal

.PHONY: demo test test-cpp test-triton test-arm lint parity docs bench gpu installs

demo: .venv/.core
	$(BIN)/gnnkit train karate

test: .venv/.test
	$(PYTEST) -m "not parity and not triton_build and not cpp"

# One process, since the tests share what they compile.
test-cpp: .venv/.test
	$(BIN)/python -m pytest -m cpp tests/deployment

test-triton: .venv/.triton
	TRITON_INTERPRET=1 $(PYTEST) --backend triton
	$(PYTEST) -m triton_build

# ARGS go to pytest, as in: make test-arm ARGS="tests/ops -k softmax"
test-arm:
	$(PYTHON) -m tests.arm $(ARGS)

lint: .venv/.test
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/lint-imports --no-cache
	$(BIN)/mypy

parity: .venv/.peers .venv/.triton
	$(PYTEST) -m parity
	PYTHONPATH=.venv/oldest $(PYTEST) tests/acceleration

docs: .venv/.docs $(patsubst examples/%,build/notebooks/%,$(wildcard examples/*.ipynb))
	$(BIN)/mkdocs build

# The test of a notebook leaves it here, with its outputs.
build/notebooks/%.ipynb: examples/%.ipynb | .venv/.docs
	$(BIN)/python -m pytest --quiet "tests/test_notebooks.py::test_runs_offline[$*]"

bench: .venv/.peers
	$(BIN)/python -m benchmarks

# For a machine with a card and no network, so it takes the Python that is there and installs nothing.
gpu:
	$(PYTHON) -m benchmarks.gpu $(ARGS)

installs: .venv/.build
	$(BIN)/python -m tests.installs

.venv/.core: pyproject.toml constraints.txt
	$(PYTHON) -m venv .venv
	$(INSTALL) --editable .
	touch $@

.venv/.test: .venv/.core
	$(INSTALL) setuptools wheel --editable ".[test,lint,metis,onnx,notebooks]"
	touch $@

.venv/.build: .venv/.core
	$(INSTALL) build
	touch $@

.venv/.docs: .venv/.test
	$(INSTALL) --editable ".[docs]"
	touch $@

.venv/.triton: .venv/.test
	$(INSTALL) triton
	touch $@

# torch-scatter compiles against the installed torch, which takes a C++ compiler and some minutes on one core.
# It takes fewer without debugging symbols. Building it changes nothing that is installed, so tests may run meanwhile.
.venv/.wheels: .venv/.test
	CPPFLAGS=-g0 $(BIN)/python -m pip wheel --quiet --constraint constraints.txt --no-deps --no-build-isolation \
		--wheel-dir .venv/wheels torch-scatter
	touch $@

.venv/.peers: .venv/.wheels
	$(INSTALL) torch-geometric .venv/wheels/*.whl
	$(BIN)/python -m pip install --quiet --no-deps --upgrade --target .venv/oldest torch-geometric==2.6.1
	touch $@
