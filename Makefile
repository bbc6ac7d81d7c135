# Every target sets up what it needs, inside this folder.
PYTHON ?= python3
TASK ?= Summarise this: Agents post work, others bid on it, and the payment waits in escrow until the result is good.
BIN := .venv/bin
UV := .envs/uv/bin/uv
INSTALL := $(UV) pip install --quiet --compile-bytecode
COMPILE := $(UV) pip compile --quiet --universal --python-version 3.11 --no-header --no-annotate
FRAMEWORKS := langchain langgraph openai_agents pydantic_ai llama_index crewai
# Without npm, the tests that need Node are skipped.
NODE_MODULES := $(if $(shell command -v npm),tests/js/node_modules/.done bash/node_modules/.done)

# The task reaches the command as data: neither make nor the shell expands it.
override TASK := $(value TASK)
export TASK

.PHONY: demo test test-frameworks frameworks-pytest frameworks-mypy crewai-pytest lint generate bench fuzz soak lock

demo: .venv/.run
	@$(BIN)/automorph hire --budget 50000 --yes --server sandbox --profile demo -- "$$TASK"

test: lint $(NODE_MODULES)
	$(BIN)/pytest -q -n 3 --dist worksteal --durations 8

test-frameworks: .envs/frameworks/.done .envs/crewai/.done
	$(MAKE) --no-print-directory --output-sync -j2 frameworks-pytest frameworks-mypy crewai-pytest

frameworks-pytest:
	.envs/frameworks/bin/pytest -q tests/frameworks

frameworks-mypy:
	.envs/frameworks/bin/mypy --cache-dir .envs/frameworks/mypy $(FRAMEWORKS:%=automorph_sdk/integrations/%.py)

crewai-pytest:
	.envs/crewai/bin/pytest -q tests/frameworks/test_crewai.py

lint: .venv/.dev
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/lint-imports --no-logo
	$(BIN)/python scripts/sync_schemas.py --check

generate: .venv/.dev
	$(BIN)/python scripts/sync_schemas.py

bench: .venv/.dev .envs/peer/.done $(NODE_MODULES)
	$(BIN)/python benchmarks/run.py

# For one parser or another time: make fuzz FUZZ="600 policies"
FUZZ ?= 120
fuzz: | $(UV)
	$(UV) venv --quiet --allow-existing --python $(PYTHON) .envs/fuzz
	$(INSTALL) --python .envs/fuzz -r requirements.lock atheris -e .
	.envs/fuzz/bin/python -m tests.fuzz.run $(FUZZ)

soak: .venv/.dev
	$(BIN)/python -m benchmarks.soak

lock: | $(UV)
	$(COMPILE) pyproject.toml -o requirements.lock
	$(COMPILE) pyproject.toml --extra postgres --extra s3 --extra notify --group dev -c requirements.lock -o requirements-dev.lock
	$(COMPILE) pyproject.toml $(FRAMEWORKS:%=--extra %) --group frameworks -o tests/frameworks/frameworks.lock
	$(COMPILE) pyproject.toml --extra crewai --group framework-tests \
		--override tests/frameworks/crewai-overrides.txt -o tests/frameworks/crewai.lock

$(UV):
	$(PYTHON) -m venv .envs/uv
	.envs/uv/bin/pip install --quiet uv

$(BIN)/python: | $(UV)
	$(UV) venv --quiet --python $(PYTHON) .venv

.venv/.run: requirements.lock pyproject.toml | $(BIN)/python
	$(INSTALL) --python .venv -r $< -e .
	@touch $@

.venv/.dev: requirements-dev.lock pyproject.toml | $(BIN)/python
	$(INSTALL) --python .venv -r $< -e .
	@touch $@ .venv/.run

# The published automorph-sdk is a stranger's package with our import name, so it never shares our environment.
.envs/peer/.done: benchmarks/peers.txt | $(UV)
	$(UV) venv --quiet --allow-existing --python $(PYTHON) .envs/peer
	$(INSTALL) --python .envs/peer -r $<
	@touch $@

.envs/electrumx/.done: | $(UV)
	$(UV) venv --quiet --allow-existing --python $(PYTHON) $(@D)
	$(INSTALL) --python $(@D) 'e-x>=2,<3' plyvel
	@touch $@

# The second has a recent CrewAI, past its pin on mcp. Most of each is never imported, so none is compiled.
.envs/frameworks/.done .envs/crewai/.done: .envs/%/.done: tests/frameworks/%.lock | $(UV)
	$(UV) venv --quiet --clear --python $(PYTHON) $(@D)
	$(UV) pip install --quiet --python $(@D) --no-deps -r $< -e .
	@touch $@

%/node_modules/.done: %/package-lock.json
	npm ci --prefix $* --silent --ignore-scripts
	@touch $@
