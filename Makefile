# Every target sets up what it needs, inside this folder.
PYTHON ?= python3
BIN := .venv/bin
UV := .envs/uv/bin/uv

.PHONY: lock

$(UV):
	$(PYTHON) -m venv .envs/uv
	.envs/uv/bin/pip install --quiet uv

.venv/.dev: requirements-dev.lock pyproject.toml | $(UV)
	$(UV) venv --quiet --allow-existing --python $(PYTHON) .venv
	$(UV) pip install --quiet --compile-bytecode --python .venv -r requirements-dev.lock -e .
	touch $@

lock: | $(UV)
	$(UV) pip compile --quiet --universal --python-version 3.11 --no-header --no-annotate pyproject.toml -o requirements.lock
	$(UV) pip compile --quiet --universal --python-version 3.11 --no-header --no-annotate pyproject.toml --extra postgres --group dev -c requirements.lock -o requirements-dev.lock
