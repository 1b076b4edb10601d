VERSION := $(shell cat .python-version)
PYTHON ?= python$(VERSION)
BIN := .venv/bin

.PHONY: demo test lint bench

demo: .venv/.runtime
	$(BIN)/tickcast demo

# The tests' networks are tiny, and PyTorch's threads slow down twentyfold when another job takes a core.
test: .venv/.dev
	OMP_NUM_THREADS=1 $(BIN)/pytest -n auto --maxprocesses 4 --dist loadfile $(ARGS)

lint: .venv/.dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

bench: .venv-bench/.peers
	.venv-bench/bin/python -m benchmarks.speed $(ARGS)

# An environment of another Python is made anew. Each stamp file marks one as up to date with what it installs.
suits = $(1) -c 'import sys; sys.exit(not sys.version.startswith("$(VERSION)."))' 2>/dev/null
define install
@$(call suits,$(@D)/bin/python) || $(call suits,$(PYTHON)) \
	|| { echo "Install Python $(VERSION) (python.org, pyenv or uv), so that $(PYTHON) is on PATH." >&2; exit 1; }
@$(call suits,$(@D)/bin/python) && test -x $(@D)/bin/pip || $(PYTHON) -m venv --clear $(@D)
$(@D)/bin/pip install -q $(1)
@$(@D)/bin/python -m compileall -q src && touch $@
endef

.venv/.runtime: .python-version pyproject.toml constraints.txt
	$(call install,-c constraints.txt -e .)

.venv/.dev: .python-version pyproject.toml constraints.txt
	$(call install,-c constraints.txt -e '.[dev]')

# The peers hold back some libraries, so they get an environment of their own.
.venv-bench/.peers: .python-version pyproject.toml benchmarks/requirements.txt
	$(call install,$(shell grep ^torch== constraints.txt) -r benchmarks/requirements.txt -e .)
