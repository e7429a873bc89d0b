# Each target sets up what it needs in $(VENV), from wheels only.
PYTHON ?= $(or $(shell command -v python$(shell cat .python-version)),python3)
VENV ?= .venv
BIN := $(VENV)/bin
INSTALL := $(BIN)/python -m pip install --quiet --disable-pip-version-check --only-binary :all: --constraint constraints.txt --editable

.PHONY: demo test lint

demo: $(VENV)/base
	$(BIN)/lacunary demo

# In file order, so that the long examples of the docs do not start last.
test: $(VENV)/dev
	$(BIN)/pytest --numprocesses 2 --dist loadfile --no-loadscope-reorder

lint: $(VENV)/dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

# An environment that is older than .python-version may hold another interpreter, so it is rebuilt.
$(VENV)/pyvenv.cfg: .python-version
	$(PYTHON) -m venv --clear $(VENV)

$(VENV)/base: pyproject.toml constraints.txt $(VENV)/pyvenv.cfg
	$(INSTALL) .
	touch $@

$(VENV)/dev: pyproject.toml constraints.txt $(VENV)/pyvenv.cfg
	$(INSTALL) ".[dev]"
	touch $@ $(VENV)/base
