PYTHON ?= python3
BIN := .venv/bin
READY := .venv/.ready

# Nothing here may reach a real account, except `make smoke`, which undoes this.
OFFLINE := AWS_ACCESS_KEY_ID=testing AWS_SECRET_ACCESS_KEY=testing AWS_DEFAULT_REGION=us-east-1 \
	AWS_EC2_METADATA_DISABLED=true

.PHONY: setup demo helpdesk test lint

setup: $(READY)

$(READY): pyproject.toml constraints.txt
	test -x $(BIN)/python || $(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --quiet --disable-pip-version-check -c constraints.txt uv
	$(BIN)/uv pip install --quiet --compile-bytecode --python $(BIN)/python -c constraints.txt \
		-e '.[local,cdk]' --group dev
	touch $@

demo: $(READY)
	@$(OFFLINE) $(BIN)/python -m examples.support $(if $(FILE),-- "$$FILE")

# With OPENAI_API_KEY or ANTHROPIC_API_KEY set, it uses that provider.
helpdesk: $(READY)
	@$(OFFLINE) $(BIN)/python -m examples.helpdesk $(if $(PORT),--port "$(PORT)")

test: $(READY)
	$(OFFLINE) $(BIN)/pytest -q -n auto --dist worksteal

lint: $(READY)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

.PHONY: diagrams

diagrams: $(READY)
	$(BIN)/python -m tests.docs.architecture

.PHONY: synth test-deployed smoke

synth: $(READY)
	$(OFFLINE) CDK_OUTDIR=cdk.out $(BIN)/python infra/app.py

# ministack pins its own botocore, so it cannot share the project's venv.
MINISTACK := .venv-ministack

$(MINISTACK)/.ready: tests/deployed/requirements.txt | $(READY)
	$(BIN)/uv venv --quiet --clear --python $(BIN)/python $(MINISTACK)
	$(BIN)/uv pip install --quiet --compile-bytecode --python $(MINISTACK)/bin/python -r $<
	touch $@

test-deployed: $(READY) $(MINISTACK)/.ready
	$(OFFLINE) MINISTACK_PYTHON="$(CURDIR)/$(MINISTACK)/bin/python" $(BIN)/pytest -q tests/deployed

smoke: $(READY)
	$(if $(STACK),,$(error Name the stack: make smoke STACK=name))
	$(BIN)/python -m perdure.smoke "$(STACK)" $(if $(CONSTRUCT),--construct "$(CONSTRUCT)")

.PHONY: lint-console test-console console-screenshot

# It needs npm. Biome has no dependencies but its own binary, so its version pins all of it.
BIOME_VERSION := 2.6.12
BIOME := .venv-biome/$(BIOME_VERSION)/node_modules/.bin/biome

$(BIOME):
	npm install --silent --ignore-scripts --no-package-lock --no-audit --no-fund \
		--no-update-notifier --prefix .venv-biome/$(BIOME_VERSION) @biomejs/biome@$(BIOME_VERSION)

# FIX=1 formats the files, and applies the safe fixes.
lint-console: $(BIOME)
	$(BIOME) check --error-on-warnings $(if $(FIX),--write) shared/perdure/console/static

# These two need Chromium on PATH.
test-console: $(READY)
	$(OFFLINE) PERDURE_TEST_BROWSER=1 $(BIN)/pytest -q tests/console

console-screenshot: $(READY)
	$(OFFLINE) $(BIN)/python -m tests.console.browser.screenshot docs/console.png

.PHONY: test-package test-pythons

test-package: $(READY)
	$(OFFLINE) TEST_PACKAGE=1 $(BIN)/pytest -q tests/package

test-pythons: $(READY)
	$(OFFLINE) $(BIN)/python -m tests.package.pythons tests/replay tests/values

.PHONY: test-releases test-scale test-agents

# It takes the first release's source from git, so it needs the whole history.
test-releases: $(READY)
	$(OFFLINE) TEST_RELEASES=1 $(BIN)/pytest -q tests/format/test_mixed_releases.py

test-scale: $(READY)
	$(OFFLINE) TEST_SCALE=1 $(BIN)/pytest -q -n auto --dist worksteal tests/scale

test-agents: $(READY)
	$(OFFLINE) TEST_AGENTS=1 $(BIN)/pytest -q -n auto --dist worksteal tests/agents

.PHONY: soak guards

SEEDS ?= 0:1000
JOBS ?= 1

# TRACE=n prints all that one seed does. CRASHES= leaves the crash points out, and LARGE= the large runs.
CRASHES ?= yes
LARGE ?= yes
soak: $(READY)
	$(OFFLINE) $(BIN)/python -m tests.simulation.soak --jobs $(JOBS) $(if $(WORKLOAD),--workload $(WORKLOAD)) \
		$(if $(TRACE),--trace $(TRACE),--seeds $(SEEDS) $(if $(CRASHES),--crashes) $(if $(LARGE),--large))

guards: $(READY)
	$(OFFLINE) $(BIN)/python -m tests.simulation.guards $(RULES)

.PHONY: differential

# TRACE=n prints one seed's source and story. AGAINST=dir tests the engine of another checkout.
differential: $(READY)
	$(OFFLINE) $(if $(AGAINST),PYTHONPATH="$(AGAINST)/shared:$(AGAINST)/functions") \
		$(BIN)/python -m tests.differential.run --jobs $(JOBS) \
		$(if $(TRACE),--trace $(TRACE),--seeds $(SEEDS))

.PHONY: bench

# The peers pin their own dependencies too.
PEERS := .venv-peers

$(PEERS)/.ready: benchmarks/peers/requirements.txt | $(READY)
	$(BIN)/uv venv --quiet --clear --python $(BIN)/python $(PEERS)
	$(BIN)/uv pip install --quiet --compile-bytecode --python $(PEERS)/bin/python -r $<
	touch $@

bench: $(READY) $(PEERS)/.ready $(MINISTACK)/.ready
	$(OFFLINE) PEERS_PYTHON="$(CURDIR)/$(PEERS)/bin/python" \
		MINISTACK_PYTHON="$(CURDIR)/$(MINISTACK)/bin/python" $(BIN)/python -m benchmarks $(ONLY)
