PYTHON ?= python3
BIN := .venv/bin
INSTALLED := .venv/installed
# The demo and the site have environments of their own, so that neither installs the tests' tools and drivers.
DEMO_ENV := .venv-demo
DOCS_ENV := .venv-docs

# The tests start the command hundreds of times, and each start would compile it again.
unexport PYTHONDONTWRITEBYTECODE

# The warehouses' clients have an environment of their own, from .ci/install-tools. Without it their tests are skipped.
WAREHOUSE_TESTS = $(or $(wildcard .tools/warehouses/bin/pytest),$(BIN)/pytest) -n 2 --dist loadgroup tests/warehouses

.PHONY: engines faults benchmark demo docs fuzz test quick lint installs reference recording clean

demo: $(DEMO_ENV)/installed
	rm -rf .demo
	$(DEMO_ENV)/bin/reconcile demo .demo
	@echo 'To have `reconcile` on your PATH: . $(DEMO_ENV)/bin/activate'

# The manual as a site, in site/. A broken link or anchor fails the build.
docs: $(DOCS_ENV)/installed
	$(DOCS_ENV)/bin/zensical build --clean --strict

test: lint
	$(BIN)/pytest -n auto --ignore tests/warehouses
	$(WAREHOUSE_TESTS)

# Every test of the warehouses' suite on every warehouse, and all of Flink's. `make test` takes a slice.
engines: $(INSTALLED)
	RECONCILE_TESTS_WHOLE=1 .ci/install-tools
	RECONCILE_TESTS_WHOLE=1 $(WAREHOUSE_TESTS)
	RECONCILE_TESTS_WHOLE=1 $(BIN)/pytest tests/flink
quick: lint
	$(BIN)/pytest -n auto -m "not slow" --ignore tests/warehouses

# Every fault, and every seed of the random tests, of which `make test` takes a slice.
# The tests are handed out in order, so that the long sweeps come first and none is left to run alone at the end.
faults: $(INSTALLED)
	RECONCILE_TESTS_WHOLE=1 $(BIN)/pytest -n auto --dist load --maxschedchunk 1 tests/faults tests/flows tests/index tests/masking tests/reference tests/sql

lint: $(INSTALLED)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

# Such as: make benchmark OPTIONS="--size 1000 --large 10000 --peers dbt"
benchmark: $(INSTALLED)
	$(BIN)/python -m benchmarks $(OPTIONS)

# From a git URL, each extra alone, the lowest versions, and the pre-commit hook.
installs: $(INSTALLED)
	RECONCILE_TESTS_WHOLE=1 $(BIN)/pytest tests/scaffold/test_installs.py

reference: $(INSTALLED)
	$(BIN)/python -m tests.reference.pages

# Once for each release: see docs/contributing/working-on-it.md.
recording: $(INSTALLED)
	$(BIN)/python -m tests.compatibility.record

# Such as: make fuzz FUZZ_SECONDS=600 HARNESSES="cron dates"
FUZZ_SECONDS ?= 40
fuzz: $(INSTALLED)
	$(BIN)/pip install --quiet --disable-pip-version-check --only-binary atheris --editable ".[fuzz]"
	$(BIN)/python -m tests.fuzz $(FUZZ_SECONDS) $(HARNESSES)

clean:
	rm -rf .venv $(DEMO_ENV) $(DOCS_ENV) .tools .demo .cache site

$(INSTALLED): pyproject.toml
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --disable-pip-version-check --editable ".[dev]"
	touch $@

$(DEMO_ENV)/installed: pyproject.toml
	$(PYTHON) -m venv $(DEMO_ENV)
	$(DEMO_ENV)/bin/pip install --quiet --disable-pip-version-check --no-compile --editable .
	touch $@

$(DOCS_ENV)/installed: Makefile
	$(PYTHON) -m venv $(DOCS_ENV)
	$(DOCS_ENV)/bin/pip install --quiet --disable-pip-version-check "zensical>=0.1.6,<0.2"
	touch $@
