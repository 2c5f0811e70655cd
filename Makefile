# Each target sets up what it needs in .venv. Pass PYTHON=... to choose the interpreter.
PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin

.PHONY: demo test boundscheck proofs lint docs bench report

demo: $(VENV)/has-demo
	$(BIN)/python examples/digits.py

test: $(VENV)/has-test
	$(BIN)/python -m pytest -n 2 $(ARGS)

boundscheck: $(VENV)/has-test
	NUMBA_BOUNDSCHECK=1 $(BIN)/python -m pytest -n 2 $(ARGS)

# Judges 5,000 default fits on awkward tables. ARGS=--help lists the options.
proofs: $(VENV)/has-test
	$(BIN)/python tests/many_fits.py $(ARGS)

lint: $(VENV)/has-lint
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/mypy optim/torch/__init__.py  # the stub beside it hides it from the run above

# Builds the manual and the API reference into build/site.
docs: $(VENV)/has-docs
	$(BIN)/python -m mkdocs build

bench: $(VENV)/has-bench
	$(BIN)/python -m pytest bench --benchmark-json=build/bench.json $(ARGS)

# Rewrites the tables and the chart in docs/ from the last run of bench.
report: $(VENV)/has-bench
	$(BIN)/python bench/report.py build/bench.json

$(BIN)/python:
	$(PYTHON) -m venv $(VENV)

$(VENV)/has-%: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install --quiet --editable ".[$*]"
	@mkdir -p build && touch $@
