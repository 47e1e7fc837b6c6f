# Each target creates the environment that it needs. PYTHON and VENV choose another.
PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
PIP := -m pip install --quiet --disable-pip-version-check

export ORT_DISABLE_TELEMETRY := 1
# The tests start many processes, and each would compile the package again.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: demo test lint bench reference schemas pin small-environments
.NOTPARALLEL:

demo: $(VENV)/.ready
	$(BIN)/omniflex-edge export --model hybrid --format tflite
	$(BIN)/omniflex-edge profile --device cpu

test: $(VENV)/.ready
	$(BIN)/pytest -n auto --maxprocesses 4 --dist worksteal

lint: $(VENV)/.ready
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

# Fails on a missed bar for an emulated count, a size or an agreement. Host times are only printed.
bench: $(VENV)/.ready
	status=0; for name in float_speed int8_tflite c_library imports speed; do \
		$(BIN)/python benchmarks/$$name.py || status=1; done; exit $$status

# PARTS chooses among profile, cortex-m, study, variants, tokens and fit.
reference: $(VENV)/.ready
	PATH="$(abspath $(BIN)):$$PATH" benchmarks/reference.sh $(PARTS)

$(VENV)/.ready: requirements/pinned.txt setup.cfg pyproject.toml
	$(PYTHON) -m venv $(VENV)
	$(BIN)/python $(PIP) -r requirements/pinned.txt
	$(BIN)/python $(PIP) --no-deps --editable .
	touch $@

# The built wheel in the two installs of docs/install.md that lack TensorFlow. The tests use them
# when they exist. tflite-runtime needs PYTHON to be 3.11.
small-environments: $(VENV)/.ready
	rm -rf dist
	$(BIN)/python -m build --outdir dist . >/dev/null
	for name in no-tensorflow tflite-runtime; do \
		$(PYTHON) -m venv .venv-$$name && \
		.venv-$$name/bin/python $(PIP) -r requirements/$$name.txt && \
		.venv-$$name/bin/python $(PIP) --no-deps --force-reinstall dist/*.whl || exit 1; done

schemas: $(VENV)/.ready
	mkdir -p docs/schemas
	for name in $(basename $(notdir $(wildcard docs/schemas/*.json))); do \
		$(BIN)/omniflex-edge schema $$name >docs/schemas/$$name.json || exit 1; done

# Needs uv. Keeps the present versions where it can; delete the file's lines to upgrade them.
# backports-strenum 1.3 declares that it needs Python below 3.11, which uv ignores and pip enforces.
pin:
	echo 'backports-strenum<1.3' | uv pip compile --quiet --universal --python-version 3.11 \
		--no-annotate --extra dev --extra dask --constraints - \
		--custom-compile-command "make pin" pyproject.toml --output-file requirements/pinned.txt
