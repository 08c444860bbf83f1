PYTHON ?= python3
BIN := .venv/bin
RELEASED := tests/released/contracts.binpb
INSTALL := $(BIN)/python -m pip install --quiet --disable-pip-version-check --constraint constraints.txt
NODE_MODULES := sdks/typescript/node_modules/.package-lock.json

.PHONY: demo test test-all test-vm chaos lint shim generate sdks freeze bench pin

demo: .venv/.runtime
	@$(BIN)/rackwise demo $(ARGS)

test: .venv/.dev
	$(BIN)/pytest --numprocesses 2 --dist loadfile --no-loadscope-reorder -m "not install and not slow" $(ARGS)

test-all:
	$(MAKE) test ARGS='-m "" $(ARGS)'

test-vm: .venv/.dev
	$(BIN)/pytest -m vm tests/vm tests/compose $(ARGS)

chaos: .venv/.dev
	$(BIN)/python -m tests.chaos $(ARGS)

lint: .venv/.dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports
	$(BIN)/buf lint
	$(BIN)/buf breaking --against $(RELEASED)
	$(BIN)/python scripts/generate.py --check

shim: .venv/.dev
	$(BIN)/python scripts/build_shim.py

generate: .venv/.dev
	$(BIN)/python scripts/generate.py

sdks: .venv/.dev $(NODE_MODULES)
	$(BIN)/python scripts/generate_sdks.py

# Records the contracts, the SDK, the commands and the settings. ARGS=--accept-breaks allows what CHANGELOG.md names.
freeze: .venv/.dev
	$(BIN)/python -m tests.released.freeze $(ARGS)

bench: .venv/.runtime
	$(INSTALL) --editable '.[bench,dev]'
	rm -rf benchmarks/.figures
	$(BIN)/python -m benchmarks.packing --plot docs/packing.png
	$(BIN)/python -m benchmarks.decisions
	$(BIN)/python -m benchmarks.power --plot docs/power.png
	$(BIN)/python -m benchmarks.shared_power --plot docs/shared-power.png
	$(BIN)/python -m benchmarks.shared_power_cost
	$(BIN)/python -m benchmarks.mig
	$(BIN)/python -m benchmarks.topology
	$(BIN)/python -m benchmarks.allocate
	PATH="$$PWD/.tools/bin:$$PATH" $(BIN)/python -m benchmarks.speed
	$(BIN)/python -m benchmarks.endurance
	$(BIN)/python -m benchmarks.failover
	$(BIN)/python -m benchmarks.queue
	$(BIN)/python -m benchmarks.guarantees
	$(BIN)/python -m benchmarks.busy
	$(BIN)/python -m benchmarks.limits
	$(BIN)/python -m benchmarks.shards
	PATH="$$PATH:/usr/sbin" $(BIN)/python -m benchmarks.submissions
	$(BIN)/python -m benchmarks.shim
	$(BIN)/python -m benchmarks.security
	$(BIN)/python -m benchmarks.heartbeats
	$(BIN)/python -m benchmarks.console
	$(BIN)/python -m benchmarks.metrics
	$(BIN)/python -m benchmarks.targets

# Needs uv. Moves every pin to the newest release that pyproject.toml allows.
pin:
	uv pip compile pyproject.toml --extra bench --extra dev --universal --python-version 3.11 --upgrade \
		--no-annotate --no-header --quiet --output-file constraints.txt

$(BIN)/python:
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "Rackwise needs Python 3.11 or later: try make PYTHON=python3.11")'
	$(PYTHON) -m venv .venv

%/node_modules/.package-lock.json: %/package-lock.json
	cd $* && npm ci --no-audit --no-fund --ignore-scripts

.venv/.runtime: pyproject.toml constraints.txt | $(BIN)/python
	$(INSTALL) --editable .
	@touch $@

.venv/.dev: pyproject.toml constraints.txt | $(BIN)/python
	$(INSTALL) --editable '.[dev]'
	@touch $@ .venv/.runtime
