# Each target makes the virtual environment that it needs, from the pinned versions in requirements/.
PYTHON ?= python3
export PATH := $(CURDIR)/.venv/bin:$(PATH)
# The tests start hundreds of processes, and each would compile the source anew.
unexport PYTHONDONTWRITEBYTECODE

# Python's own venv and pip make the environments. With UV=uv, uv makes them several times faster.
create = test -d $(1) || $(if $(UV),$(UV) venv --quiet --seed --python $(2),$(2) -m venv) $(1)
install = $(if $(UV),$(UV) pip install --python $(1),$(1)/bin/pip install --no-compile) --quiet

.PHONY: demo refunds test bytecode quick lint packages stubs peers lock benchmark agentdojo
.PRECIOUS: .venv-%/installed

demo: .venv-demo/installed
	$(call install,.venv-demo) --no-deps --editable .
	.venv-demo/bin/capgate demo

refunds: .venv-demo/installed
	$(call install,.venv-demo) --no-deps --editable .
	cd examples/refunds && npm install --silent --no-audit --no-fund && PATH="$(CURDIR)/.venv-demo/bin:$$PATH" npm start --silent

test: .venv/installed
	pytest --numprocesses 4 --dist loadfile --no-loadscope-reorder $(ARGS)

# Compiles what the tests import. Otherwise each worker does so at the same moment, and a sandbox at every start.
bytecode: .venv/installed
	python -m compileall -q authz capgate launcher tool_server
	pytest --collect-only -qq >/dev/null

# The tests that need no other program, and take under a minute: the rules, the stored formats and a few whole sessions.
QUICK_TESTS = $(addprefix tests/,authz/test_conditions.py authz/test_config_files.py authz/test_constraints.py \
	authz/test_decide.py authz/test_shield.py formats/test_released_state.py launcher/test_api.py \
	policy_tools/test_check.py tool_server/test_guard.py)

quick: .venv/installed
	pytest $(QUICK_TESTS) $(ARGS)

# The demo and the quick tests on another Python, such as `make on-python3.14`, which must be on PATH.
on-python%:
	$(call create,.venv-python$*,python$*)
	$(call install,.venv-python$*) --constraint requirements/dev.txt \
		--editable . hypothesis psutil 'psycopg[binary]' pytest pytest-timeout
	.venv-python$*/bin/capgate demo >/dev/null
	PATH="$(CURDIR)/.venv-python$*/bin:$$PATH" pytest -q -p no:cacheprovider $(QUICK_TESTS) $(ARGS)

lint: .venv/installed
	ruff check .
	ruff format --check .
	mypy
	mypy --platform win32
	lint-imports
	cd protos && buf lint && buf breaking --against released.binpb
	scripts/check_stubs.sh

packages: .venv/installed
	+scripts/check_packages.sh

stubs: .venv/installed
	scripts/generate_stubs.sh

# Other people's clients, servers and frameworks. Without them, the tests that need them are skipped.
peers: tests/node/node_modules/.package-lock.json $(patsubst %,.venv-%/installed,frameworks popular-servers released)

# Needs opa and h2load on PATH, and PostgreSQL.
benchmark: .venv-speed/installed .venv-mcp-proxy/installed .venv-fastmcp/installed benchmarks/speed/node_modules/.package-lock.json
	$(call install,.venv-speed) --no-deps --editable .
	.venv-speed/bin/python -m benchmarks.speed $(ARGS)

agentdojo: .venv-agentdojo_replay/installed
	$(call install,.venv-agentdojo_replay) --no-deps --editable .
	.venv-agentdojo_replay/bin/python -m benchmarks.agentdojo_replay $(ARGS)

# Needs uv.
lock:
	scripts/lock.sh

.venv/installed: requirements/dev.txt pyproject.toml
	$(call create,.venv,$(PYTHON))
	$(call install,.venv) --no-deps --requirement $< --editable .
	touch $@

.venv-%/installed: requirements/%.txt
	$(call create,$(@D),$(PYTHON))
	$(call install,$(@D)) --no-deps --requirement $<
	touch $@

.venv-%/installed: benchmarks/%/requirements.txt
	$(call create,$(@D),$(PYTHON))
	$(@D)/bin/pip install --quiet --no-deps --requirement $<
	touch $@

%/node_modules/.package-lock.json: %/package-lock.json
	cd $* && npm ci --ignore-scripts --no-audit --no-fund
