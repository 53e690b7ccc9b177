# Each target sets up what it needs, given Python 3.14 and cargo 1.100, or later ones.
PYTHON ?= python3
BIN := $(CURDIR)/.venv/bin
export VIRTUAL_ENV := $(CURDIR)/.venv
export PYO3_PYTHON := $(BIN)/python

.PHONY: demo test test-checked test-oldest lint build sklearn-tests fuzz bench

demo: .venv/demo build
	mkdir -p out
	cd out && for name in boston_tree boston_tuning classification; do \
		$(BIN)/python ../examples/$$name.py || exit; done
	@echo "The pictures are in out/"

test: lint
	cargo test --locked
	$(BIN)/pytest -q -n 2 --dist loadfile

# The Python tests on a build with debug assertions and overflow checks. It ends with the usual build.
test-checked: .venv/test
	$(BIN)/maturin develop --profile checked --locked
	$(BIN)/pytest -q -n 2 --dist loadfile; status=$$?; $(MAKE) build; exit $$status

# The Python tests with the oldest libraries that are supported.
test-oldest:
	$(PYTHON) -m venv .venv-oldest
	.venv-oldest/bin/pip install -q "pip>=25.1"
	.venv-oldest/bin/pip install -q --group oldest
	PYO3_PYTHON=$(CURDIR)/.venv-oldest/bin/python .venv-oldest/bin/pip install -q .
	.venv-oldest/bin/pytest -q -n 2 --dist loadfile

lint: .venv/test build
	cargo fmt --check
	rustfmt --check --edition 2024 fuzz/fuzz_targets/*.rs
	cargo clippy --locked --all-targets --all-features -- -D warnings
	$(BIN)/ruff format --check
	$(BIN)/ruff check
	$(BIN)/mypy
	$(BIN)/python -m mypy.stubtest forestrs._native

build: .venv/demo
	$(BIN)/maturin develop --release --locked

# scikit-learn's own tests of trees and forests, on our classes.
sklearn-tests: .venv/test build
	PYTHONPATH=tests/sklearn_suite $(BIN)/pytest -q -p swap -c /dev/null -p no:cacheprovider --tb=no \
		-r N --disable-warnings --pyargs sklearn.tree.tests.test_tree \
		sklearn.tree.tests.test_monotonic_tree sklearn.ensemble.tests.test_forest

# Needs cargo-fuzz and a nightly toolchain.
fuzz:
	mkdir -p fuzz/corpus/load
	cargo +nightly fuzz run load fuzz/corpus/load tests/data/models -- \
		-max_total_time=600 -max_len=8000 -malloc_limit_mb=512 -timeout=10

# For example: make bench ARGS="forests dense-classes --rounds 1", or make bench SCRIPT=defaults ARGS=forest
bench: .venv-bench/ready
	PYO3_PYTHON=$(CURDIR)/.venv-bench/bin/python .venv-bench/bin/pip install -q .
	.venv-bench/bin/python benches/$(or $(SCRIPT),run).py $(if $(SCRIPT)$(ARGS),$(ARGS),forests)

.venv/demo .venv/test: .venv/%: pyproject.toml | .venv
	$(BIN)/pip install -q --group $*
	touch $@

.venv:
	$(PYTHON) -m venv $@
	$(BIN)/pip install -q "pip>=25.1"

.venv-bench/ready: pyproject.toml
	$(PYTHON) -m venv .venv-bench
	.venv-bench/bin/pip install -q "pip>=25.1"
	.venv-bench/bin/pip install -q --group bench
	touch $@
