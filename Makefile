# Each target makes the virtual environment that it needs, from the pinned versions in requirements/.
PYTHON ?= python3
export PATH := $(CURDIR)/.venv/bin:$(PATH)
# The tests start hundreds of processes, and each would compile the source anew.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: demo test lint stubs peers lock benchmark agentdojo
.PRECIOUS: .venv-%/installed

demo: .venv-demo/installed
	.venv-demo/bin/pip install --quiet --no-deps --editable .
	.venv-demo/bin/capgate demo

test: .venv/installed
	pytest --numprocesses 4 --dist loadfile $(ARGS)

lint: .venv/installed
	ruff check .
	ruff format --check .
	mypy
	mypy --platform win32
	lint-imports
	cd protos && buf lint && buf breaking --against released.binpb
	scripts/check_stubs.sh

stubs: .venv/installed
	scripts/generate_stubs.sh

# Other people's clients, servers and frameworks. Without them, the tests that need them are skipped.
peers: tests/node/node_modules/.package-lock.json $(patsubst requirements/%.in,.venv-%/installed,$(wildcard requirements/*.in))

# Needs opa and h2load on PATH, and PostgreSQL.
benchmark: .venv-speed/installed benchmarks/speed/node_modules/.package-lock.json
	.venv-speed/bin/pip install --quiet --no-deps --editable .
	.venv-speed/bin/python -m benchmarks.speed $(ARGS)

agentdojo: .venv-agentdojo_replay/installed
	.venv-agentdojo_replay/bin/pip install --quiet --no-deps --editable .
	.venv-agentdojo_replay/bin/python -m benchmarks.agentdojo_replay $(ARGS)

# Needs uv.
lock:
	scripts/lock.sh

.venv/installed: requirements/dev.txt pyproject.toml
	test -d .venv || $(PYTHON) -m venv .venv
	.venv/bin/pip install --quiet --no-deps --requirement $< --editable .
	touch $@

.venv-%/installed: requirements/%.txt
	test -d $(@D) || $(PYTHON) -m venv $(@D)
	$(@D)/bin/pip install --quiet --no-deps --no-compile --requirement $<
	touch $@

.venv-%/installed: benchmarks/%/requirements.txt
	test -d $(@D) || $(PYTHON) -m venv $(@D)
	$(@D)/bin/pip install --quiet --no-deps --requirement $<
	touch $@

%/node_modules/.package-lock.json: %/package-lock.json
	cd $* && npm ci --ignore-scripts --no-audit --no-fund
