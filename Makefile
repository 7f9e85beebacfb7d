PYTHON ?= python3
VENV ?= .venv
BIN := $(abspath $(VENV))/bin
export PATH := $(BIN):$(PATH)

KERNEL_SOURCES := setup.py $(shell find pyx hpcwino/engine/constants.py hpcwino/engine/structs.py -type f -not -name '*.pyc')

.PHONY: demo test test-slow test-slurm test-clients test-a64fx test-avx512 test-asan test-clang test-install lint clean

demo: $(VENV)/built
	mkdir -p demo
	$(BIN)/python data/make_sample.py demo
	rm -f demo/bank.h5 demo/out.h5
	cd demo && $(BIN)/hpcwino transform weights.h5:/w bank.h5 --bias weights.h5:/b --like in.h5:/images
	cd demo && $(BIN)/mpiexec -n 2 hpcwino run in.h5:/images out.h5:/features --filters bank.h5 --post relu,log1p
	cd demo && $(BIN)/hpcwino verify out.h5:/features

test: $(VENV)/extra-test $(VENV)/built
	$(BIN)/pytest -q

test-slow: $(VENV)/extra-test $(VENV)/built
	$(BIN)/pytest -q -m slow

test-slurm: $(VENV)/extra-test $(VENV)/built
	tests/slurm/with-slurm $(BIN)/pytest -q tests/slurm/on_slurm.py

test-clients: $(VENV)/extra-test $(VENV)/built
	tests/clients/with-clients $(BIN)/pytest -q tests/clients/on_clients.py

# Each builds the package another way, in a folder of its own, and installs the Debian packages that it needs.
test-a64fx test-avx512 test-asan test-clang: test-%: $(VENV)/extra-test
	tests/builds/$*.sh

test-install:
	tests/builds/install.sh

lint: $(VENV)/extra-test $(VENV)/extra-lint
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/cython-lint pyx/*.pyx pyx/*/*.pxi
	$(BIN)/mypy

clean:
	rm -rf build dist demo hpcwino/engine/*.so $(VENV)

$(BIN)/python:
	$(PYTHON) -m venv $(VENV)

$(VENV)/built: pyproject.toml $(KERNEL_SOURCES) | $(BIN)/python
	$(BIN)/pip install -q -e '.[mpich]'
	touch $@

# Installing an extra builds the kernels too.
$(VENV)/extra-%: pyproject.toml | $(BIN)/python
	$(BIN)/pip install -q -e '.[mpich,$*]'
	touch $@ $(VENV)/built
