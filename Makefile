PYTHON ?= python3
BIN := .venv/bin

.PHONY: demo test lint bench

demo: .venv/.runtime
	$(BIN)/tickcast demo

# The tests' networks are tiny, and PyTorch's threads slow down twentyfold when another job takes a core.
test: .venv/.dev
	OMP_NUM_THREADS=1 $(BIN)/pytest $(ARGS)

lint: .venv/.dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

bench: .venv-bench/.peers
	.venv-bench/bin/python -m benchmarks.speed $(ARGS)

# Each stamp file marks an environment as up to date with what it installs.
install = test -x $(@D)/bin/pip || $(PYTHON) -m venv $(@D); $(@D)/bin/pip install -q $(1) \
	&& $(@D)/bin/python -m compileall -q src && touch $@

.venv/.runtime: pyproject.toml constraints.txt
	$(call install,-c constraints.txt -e .)

.venv/.dev: pyproject.toml constraints.txt
	$(call install,-c constraints.txt -e '.[dev]')

# The peers hold back some libraries, so they get an environment of their own.
.venv-bench/.peers: pyproject.toml benchmarks/requirements.txt
	$(call install,$(shell grep ^torch== constraints.txt) -r benchmarks/requirements.txt -e .)
