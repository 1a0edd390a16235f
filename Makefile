# Every target sets up what it needs in .venv, from a bare python3 and a C compiler.
PYTHON ?= python3
BIN := .venv/bin
SOURCES := setup.py pyproject.toml $(wildcard fastopt/*/*.pyx fastopt/*/*.pxd)
RESULTS := .benchmarks
BENCH := -W ignore --benchmark-quiet --benchmark-autosave
GPU_TESTS := $(patsubst %,tests/test_%.py,rules layouts optimizer update recipe cuda_host)

# The CUDA packages exist for Linux only.
LINUX := $(filter Linux,$(shell uname -s))
comma := ,
EXTRAS := dev,cli$(if $(LINUX),$(comma)cuda)

.PHONY: demo test lint test-cuda test-bench bench bench-quick gpu pictures clean

demo: .venv/built
	$(BIN)/fastopt demo

test: lint $(if $(LINUX),test-cuda) test-bench
	$(BIN)/pytest -m 'not ptx'

lint: .venv/dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

test-cuda: .venv/dev
	$(BIN)/pytest -m ptx
	NUMBA_ENABLE_CUDASIM=1 $(BIN)/pytest --device simulator

# Each benchmark once, tiny and untimed.
test-bench: .venv/dev
	$(BIN)/pytest bench -W ignore --scale tiny --benchmark-disable

bench bench-quick: .venv/dev
	mkdir -p $(RESULTS)
	$(BIN)/pytest bench $(BENCH) --scale $(if $(filter bench,$@),full,quick) --benchmark-json $(RESULTS)/$@.json $(ARGS)
	$(BIN)/python -m bench.report $(RESULTS)/$@.json $(RESULTS)/$@.md

# Downloads nothing: it uses $(PYTHON) as it is. docs/gpu.md lists what that must have.
gpu:
	mkdir -p $(RESULTS)
	$(PYTHON) setup.py --quiet build_ext --inplace --parallel 8
	$(PYTHON) -m pytest --device torch --device cupy --large $(GPU_TESTS)
	$(PYTHON) -m pytest --device numba tests/test_optimizer.py -k 'groups or no_gradient'
	$(PYTHON) -m pytest bench/test_gpu.py $(BENCH) --benchmark-json $(RESULTS)/gpu.json
	$(PYTHON) -m bench.report $(RESULTS)/gpu.json $(RESULTS)/gpu.md

pictures: .venv/dev
	$(BIN)/python docs/pictures.py

clean:
	rm -rf .venv build dist *.egg-info fastopt/*/*.so

$(BIN)/pip:
	$(PYTHON) -m venv .venv

.venv/built: $(SOURCES) | $(BIN)/pip
	$(BIN)/pip install --quiet --editable .
	touch $@

.venv/dev: $(SOURCES) | $(BIN)/pip
	$(BIN)/pip install --quiet --editable '.[$(EXTRAS)]'
	touch .venv/built $@
