PYTHON ?= python3
UV ?= $(shell command -v uv)
BIN := .venv/bin
INSTALL_LOG := .venv/install.log

ifeq ($(UV),)
INSTALLER := pip
VENV_MADE := $(BIN)/pip
INSTALL := $(BIN)/python -m pip install --disable-pip-version-check --no-compile
else
INSTALLER := uv
VENV_MADE := $(BIN)/activate
VENV_OPTIONS := --without-pip
# With pip, or in an activated .venv that name would install into another Python.
INSTALL := "$(UV)" pip install --python $(BIN)/python pip
INSTALL_ADVICE := uv does not read pip.conf. To use pip instead: make $(MAKECMDGOALS) UV=
endif

define install
@echo "Installing $(2) into .venv with $(INSTALLER)"
@$(INSTALL) --editable '$(1)' >$(INSTALL_LOG) 2>&1 || { \
  cat $(INSTALL_LOG) >&2; echo "The install failed. $(INSTALL_ADVICE)" >&2; exit 1; }
endef
# On every core, where pip would use one. Some packages hold files that do not compile.
SOURCE := activities refund_agent refund_ops workflows starter.py worker.py
COMPILE := $(BIN)/python -m compileall -qq -j 0 .venv/lib $(SOURCE) || true

.PHONY: demo test test-unit lint search chaos soak bench

demo: .venv/.installed
	@echo "Starting Postgres, Temporal and a worker"
	@$(BIN)/refund-agent demo

test: .venv/.installed-dev
	$(BIN)/pytest -n 4 --dist worksteal -ra

test-unit: .venv/.installed-dev
	$(BIN)/pytest -n 2 --dist worksteal -ra tests/unit

lint: .venv/.installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

search: .venv/.installed-dev
	$(BIN)/python -m tests.support.search

chaos: .venv/.installed-dev
	$(BIN)/python -m tests.chaos

soak: .venv/.installed-dev
	$(BIN)/python -m tests.chaos --tickets 10000

bench: .venv/.installed-dev
	$(BIN)/python -m bench

# An interrupted `venv` is made again, because this file is the last that it writes.
$(VENV_MADE):
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11))' 2>/dev/null || { \
	  echo "refund-agent needs Python 3.11 or newer, and $(PYTHON) is older or missing." >&2; \
	  echo "Name another one, as in: make $(MAKECMDGOALS) PYTHON=python3.12" >&2; exit 1; }
	@echo "Creating .venv"
	@$(PYTHON) -m venv $(VENV_OPTIONS) .venv

# The demo needs few of the installed modules, so Python compiles them as it goes, if it may save
# them. Anthropic's thousands would hold up the first act, so they are done while the servers start.
.venv/.installed: pyproject.toml | $(VENV_MADE)
	$(call install,.,refund-agent)
	@[ -z "$$PYTHONDONTWRITEBYTECODE" ] || $(COMPILE)
	@$(BIN)/python -c 'import anthropic' >/dev/null 2>&1 &
	@touch $@

.venv/.installed-dev: pyproject.toml | $(VENV_MADE)
	$(call install,.[dev],refund-agent and its development tools)
	@$(COMPILE)
	@touch .venv/.installed $@
