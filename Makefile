PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
PYTHONS ?= 3.11 3.12 3.13 3.14
MINUTES ?= 60
SEED ?= 0

.PHONY: setup run test test-slow simulate test-pythons test-cgroup2 test-numa lint docs reference bench bench-values bench-uneven bench-scripts pins

setup: $(VENV)/.installed

$(VENV)/.installed: pyproject.toml requirements-dev.txt
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "Roost needs Python 3.11 or later: make PYTHON=/path/to/python3.11")'
	test -x $(BIN)/pip || $(PYTHON) -m venv $(VENV)
	$(BIN)/python -m pip install --quiet --disable-pip-version-check -r requirements-dev.txt -e .
	$(BIN)/python -m compileall -q src
	touch $@

# The example has a home of its own, so it neither needs nor disturbs a server that you run.
run: setup
	env -u ROOST_URL ROOST_HOME=$(CURDIR)/.roost $(BIN)/roost run --nodes $$(test $$(nproc) -ge 2 && echo 2 || echo 1) --profiles examples/survey.py

# Three, even on two cores: tests spend much of their time waiting for servers.
# In their own order, the long tests of the examples start early.
test: setup
	$(BIN)/python -m pytest --numprocesses 3 --dist loadfile --no-loadscope-reorder -m "not slow and not long"

# The second lot one at a time: each starts a whole cluster, and the fault test times its recoveries.
test-slow: setup
	$(BIN)/python -m pytest --numprocesses 3 --dist loadfile --no-loadscope-reorder -m "long and not slow"
	$(BIN)/python -m pytest -m slow

# Negative seeds have GPUs.
# It uses one core. For a second run beside it, give a far first seed: make simulate SEED=1000000000
simulate: setup
	PYTHONPATH=tests $(BIN)/python -m scheduler.simulate --minutes $(MINUTES) --seed $(SEED)

# conda-forge's builds, each with an environment of its own.
.cache/python-%/bin/python:
	micromamba create --quiet --yes --channel conda-forge --prefix $(CURDIR)/.cache/python-$* python=$*

test-pythons: $(PYTHONS:%=.cache/python-%/bin/python)
	failed=; for each in $(PYTHONS); do \
	    $(MAKE) --keep-going test test-slow VENV=.cache/venv-$$each \
	        PYTHON=$(CURDIR)/.cache/python-$$each/bin/python || failed="$$failed $$each"; \
	done; test -z "$$failed" || { echo "Tests failed on Python$$failed"; exit 1; }

# The guest cannot write bytecode, and under emulation compiling would take most of its time.
test-cgroup2: setup
	$(BIN)/python -m compileall -q src
	$(BIN)/python tests/qemu.py tests/host/test_cgroups.py tests/host/test_steering.py tests/runtime/test_limits.py -k "cgroups"

test-numa: setup
	$(BIN)/python -m compileall -q src
	$(BIN)/python tests/qemu.py --numa -s tests/runtime/in_numa_guest.py

lint: setup
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

# To read it with its search: python3 -m http.server --bind 127.0.0.1 --directory site
docs: reference
	$(BIN)/mkdocs build

# After a change to a public docstring or to a command's help.
reference: setup
	$(BIN)/python tools/reference.py

# The peers have an environment of their own, so that their requirements cannot change Roost's.
$(VENV)/peers/.installed: benchmarks/peers/requirements.txt | setup
	$(BIN)/uv venv --quiet --clear --python $(BIN)/python $(VENV)/peers
	$(BIN)/uv pip install --quiet --compile-bytecode --python $(VENV)/peers/bin/python -r $<
	touch $@

# In a network namespace with only loopback, since Ray would ask clouds' metadata services.
CONFINED := unshare --net $$(test $$(id -u) = 0 || echo --map-root-user)

bench: $(VENV)/peers/.installed
	$(CONFINED) $(BIN)/python benchmarks/speed.py $(ONLY)

# Apart from `bench`, since it needs nats-server and 16 GB of disk.
bench-values: $(VENV)/peers/.installed
	$(CONFINED) $(BIN)/python benchmarks/values.py $(ONLY)

# Apart from `bench`, since it needs root and a memory cgroup of version 1.
bench-uneven: $(VENV)/peers/.installed
	$(CONFINED) $(BIN)/python benchmarks/uneven.py $(ONLY)

bench-scripts: $(VENV)/peers/.installed
	$(CONFINED) $(BIN)/python benchmarks/scripts.py $(ONLY)

pins: setup
	$(BIN)/uv pip compile --quiet --upgrade pyproject.toml --all-extras --universal --python-version 3.11 --no-header --no-annotate -o requirements-dev.txt
