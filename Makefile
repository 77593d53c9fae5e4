BIN := .venv/bin
# uv finds or downloads the Python in .python-version. If uv is not on PATH, it is installed into .cache/uv.
PRIVATE_UV := .cache/uv/bin/uv
export UV := $(or $(shell command -v uv),$(PRIVATE_UV))
INSTALL := "$(UV)" pip install --quiet --compile-bytecode --python .venv

.PHONY: run demo test firefox lowest lint schemas interop mcp llama agents bench soak fuzz differential
.PHONY: lock image kubernetes siem litellm

run: .venv/core
	@$(BIN)/callgate serve --policy policies/example.yaml $(ARGS)

demo: .venv/core
	@$(BIN)/callgate demo

test: .venv/dev
	$(BIN)/pytest -n auto --dist loadfile $(ARGS)

# The tests again, with each dependency at the lowest version that pyproject.toml allows.
LOWEST := .cache/lowest
lowest: .venv/pyvenv.cfg
	$(BIN)/python dev/lowest.py > .venv/lowest.txt
	"$(UV)" venv --quiet --clear $(LOWEST)
	"$(UV)" pip install --quiet --python $(LOWEST) --constraints .venv/lowest.txt --editable '.[image]' --group test
	$(LOWEST)/bin/pytest -n auto --dist loadfile $(ARGS)

firefox: .venv/dev .venv/playwright-for-firefox
	TEST_BROWSER=firefox PYTHONPATH=.venv/playwright-for-firefox $(BIN)/pytest tests/browser $(ARGS)

# Playwright 1.66 sends a WebDriver BiDi command that Firefox ESR 153 does not know, so this run has an older one.
.venv/playwright-for-firefox: .venv/pyvenv.cfg
	$(INSTALL) --target $@ 'playwright==1.62.*'

lint: .venv/dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

schemas: .venv/core
	for kind in config policy audit; do $(BIN)/callgate schema $$kind > schemas/$$kind.json; done

interop: .venv/dev
	dev/interop/clients/run $(ARGS)

mcp: .venv/dev
	dev/interop/mcp/run $(ARGS)

llama: .venv/dev
	dev/interop/llama/run $(ARGS)

agents: .venv/dev
	dev/interop/agents/run $(ARGS)

lock: .venv/pyvenv.cfg
	dev/deploy/lock $(ARGS)

image kubernetes siem litellm: .venv/dev
	dev/deploy/$@/run $(ARGS)

bench: .venv/dev
	dev/bench/run $(ARGS)

soak: .venv/dev
	$(BIN)/python -m dev.soak $(ARGS)

SECONDS ?= 200
fuzz: .venv/fuzz
	$(BIN)/python -m dev.fuzz.wire framing -max_total_time=$(SECONDS)
	$(BIN)/python -m dev.fuzz.wire dialects -max_total_time=$(SECONDS)
	$(BIN)/python -m dev.fuzz.mcp client -max_total_time=$(SECONDS)
	$(BIN)/python -m dev.fuzz.mcp server -max_total_time=$(SECONDS)
	$(BIN)/python dev/fuzz/shell.py -max_total_time=$(SECONDS)

differential: .venv/dev
	DIFFERENTIAL_SECONDS=$(SECONDS) $(BIN)/pytest -s tests/wire/differential $(ARGS)

# In this directory, pyenv's python3 would fail if the version in .python-version is not installed.
$(PRIVATE_UV):
	cd / && python3 -m venv "$(CURDIR)/.cache/uv"
	.cache/uv/bin/python -m pip install --quiet uv

.venv/pyvenv.cfg: .python-version | $(filter $(PRIVATE_UV),$(UV))
	"$(UV)" venv --quiet --clear .venv

.venv/core: .venv/pyvenv.cfg pyproject.toml deploy/runtime.lock
	$(INSTALL) --constraints deploy/runtime.lock --editable .
	@touch $@

.venv/dev: .venv/core dev/requirements.lock
	$(INSTALL) --require-hashes --requirements deploy/runtime.lock --requirements dev/requirements.lock
	@touch $@

.venv/fuzz: .venv/dev
	$(INSTALL) --group fuzz
	@touch $@
