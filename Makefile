# Every target sets up what it needs in .venv, from a bare python3 and a C compiler.
PYTHON ?= python3
BIN := .venv/bin
SOURCES := setup.py pyproject.toml $(shell find fastopt -name '*.pyx' -o -name '*.pxd')
# By a plain path: with the default import hook, a clone named fastopt hides the package from scripts beside it.
EDITABLE := --config-settings editable_mode=compat --editable
RESULTS := .benchmarks
BENCH := -W ignore --benchmark-quiet --benchmark-autosave
GPU_TESTS := $(patsubst %,tests/test_%.py,rules phases layouts optimizer update recipe rows cuda_host)
# What most often catches a wrong result, for `make check`.
KEY_TESTS := $(patsubst %,tests/test_%.py,rules layouts optimizer rows fit embeddings checkpoints formats pickles \
	loader table_order table_columns)
FLOOR_TESTS := $(KEY_TESTS) $(patsubst %,tests/test_%.py,update recipe model dataset blocks ewma \
	stored_files own_rules convert table_limits fit_table phases torch torch_sparse torch_backward sklearn jax docs)

# The CUDA packages exist for Linux only.
LINUX := $(filter Linux,$(shell uname -s))
comma := ,
EXTRAS := dev,cli$(if $(LINUX),$(comma)cuda)

.PHONY: demo check test lint test-floors test-cuda test-bench bench bench-quick bench-tables gpu docs pictures wheels clean

demo: .venv/built
	$(BIN)/fastopt demo

check: lint
	$(BIN)/pytest --quiet $(KEY_TESTS)

test: lint docs $(if $(LINUX),test-cuda) test-bench
	$(BIN)/pytest -m 'not ptx'

lint: .venv/dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-cache

test-cuda: .venv/dev
	$(BIN)/pytest -m ptx
	$(BIN)/pytest --device emulator

# The oldest versions that pyproject.toml allows. Outside CI, because that torch is gigabytes.
test-floors: .venv/dev
	$(PYTHON) -m venv build/floors
	build/floors/bin/pip install --quiet $$($(PYTHON) tests/floors.py cli jax sklearn torch) \
		hypothesis ml_dtypes optax pandas polars pytest
	PYTHONPATH=$(CURDIR) NUMBA_CACHE_DIR=$(CURDIR)/build/floors/cache \
		build/floors/bin/python -m pytest --quiet $(FLOOR_TESTS)

# Each benchmark once, tiny and untimed.
test-bench: .venv/dev
	$(BIN)/pytest bench -W ignore --scale tiny --benchmark-disable

bench bench-quick: .venv/dev
	mkdir -p $(RESULTS)
	$(BIN)/pytest bench $(BENCH) --scale $(if $(filter bench,$@),full,quick) --benchmark-json $(RESULTS)/$@.json $(if $(TABLES),--tables $(TABLES)) $(ARGS)
	$(BIN)/python -m bench.report $(RESULTS)/$@.json $(RESULTS)/$@.md

# TABLES is a folder of tables; docs/benchmarks.md describes it.
bench-tables: .venv/dev
	test -f "$(TABLES)/tables.json" || (echo "give TABLES=, a folder with a tables.json"; false)
	$(BIN)/pip install --quiet catboost
	mkdir -p $(RESULTS)
	$(BIN)/pytest bench/test_quality.py $(BENCH) --tables $(TABLES) --benchmark-json $(RESULTS)/$@.json $(ARGS)
	$(BIN)/python -m bench.report $(RESULTS)/$@.json $(RESULTS)/$@.md

# Downloads nothing: it uses $(PYTHON) as it is. docs/gpu.md lists what that must have.
gpu:
	$(PYTHON) -m tests.gpu_ready
	mkdir -p $(RESULTS)
	$(PYTHON) setup.py --quiet build_ext --inplace --parallel 8
	$(PYTHON) -m pytest --device torch --device cupy --large $(GPU_TESTS)
	$(PYTHON) -m pytest --device numba tests/test_optimizer.py -k 'groups or no_gradient'
	$(PYTHON) -m pytest bench/test_gpu.py $(BENCH) --benchmark-json $(RESULTS)/gpu.json
	$(PYTHON) -m bench.report $(RESULTS)/gpu.json $(RESULTS)/gpu.md

docs: .venv/dev
	NO_MKDOCS_2_WARNING=1 $(BIN)/mkdocs build --strict

# The wheel is built from the source archive, which tests that too.
wheels: | $(BIN)/pip
	$(BIN)/pip install --quiet build $(if $(LINUX),auditwheel patchelf)
	rm -rf build/wheels
	$(BIN)/python -m build --outdir build/wheels
	mkdir -p dist
	cp build/wheels/*.tar.gz $(if $(LINUX),,build/wheels/*.whl) dist
	$(if $(LINUX),PATH="$(CURDIR)/$(BIN):$$PATH" auditwheel repair --wheel-dir dist build/wheels/*.whl)

pictures: .venv/dev
	$(BIN)/python docs/pictures.py

clean:
	rm -rf .venv build dist *.egg-info
	find fastopt -name '*.so' -delete

$(BIN)/pip:
	$(PYTHON) -m venv .venv

.venv/built: $(SOURCES) | $(BIN)/pip
	$(BIN)/pip install --quiet $(EDITABLE) .
	touch $@

.venv/dev: $(SOURCES) | $(BIN)/pip
	$(BIN)/pip install --quiet $(EDITABLE) '.[$(EXTRAS)]'
	touch .venv/built $@
