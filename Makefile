# Every target builds .venv on first use. None needs root or a key, and only test-gpu a GPU.
PYTHON ?= $(shell for p in python3 python3.13 python3.12 python3.11; do \
	$$p -c 'import sys; sys.exit(sys.version_info < (3, 11))' 2>/dev/null && echo $$p && break; done)
TRACK ?= segmentation
TIER ?= lite
GRID ?= examples/grid.toml
RUNS ?= runs

BIN := .venv/bin
LOCK := requirements/constraints.txt
INSTALL := $(BIN)/python -m pip install --quiet --disable-pip-version-check --constraint $(LOCK)

# Settings such as MODEL reach the shell as variables, so their text is never run as code.
export TRACK TIER TASK MODEL API_BASE AGENT SANDBOX GRID RUNS
# A variable that only happens to be in the environment, as AGENT often is, is not a setting.
option = $(if $(filter command line,$(origin $(1))),$(if $(value $(1)),$(2) "$$$(1)"))

.PHONY: help run batch report test test-quick test-llm test-gpu lint bench bench-tagger lock
help: ## List the targets
	@grep -E '^[a-z-]+:.*## ' Makefile | sed -E 's/:.*## /\t/' | expand -t 14

run: .venv/.core ## One run: TRACK= TIER= [MODEL= API_BASE= AGENT= TASK= SANDBOX= ARGS=]
	@$(BIN)/medstage run $(or $(call option,TASK,--task),--track "$$TRACK") --tier "$$TIER" \
		$(call option,MODEL,--model) $(call option,API_BASE,--api-base) \
		$(call option,AGENT,--agent) $(call option,SANDBOX,--sandbox) --runs "$$RUNS" $(ARGS)

batch: .venv/.core ## Run or resume a grid: [GRID= RUNS= ARGS=]
	@$(BIN)/medstage batch "$$GRID" $(call option,RUNS,--runs) $(ARGS)

report: .venv/.core ## The failure report: [RUNS= ARGS=]
	@$(BIN)/medstage report "$$RUNS" $(ARGS)

test: .venv/.dev ## The tests; those that lack an engine or sample data skip
	$(BIN)/pytest --numprocesses auto --maxprocesses 4 --dist worksteal $(ARGS)

# Those that need no engine, no download and no fitted demo.
QUICK := tests/harness/stages tests/harness/batch/test_{claims,grid}.py \
	tests/harness/agents/test_{own_agent,translate}.py \
	tests/harness/models/test_{checks,client,history}.py \
	tests/harness/report/test_{build,compare,leaderboard,loading,profiles,statistics}.py \
	tests/harness/test_{network,paper_tasks,scoring,staging,trace}.py tests/medstage/test_api.py \
	tests/sandboxes/test_proxy.py tests/test_format1.py \
	tests/tracks/test_{answers,facts,images,loading,split,tables,text}.py \
	tests/tracks/{detection,vqa}/test_scoring.py tests/tracks/segmentation/test_{contours,masks}.py
test-quick: .venv/.dev ## The tests of the rules, within two minutes; needs no engine
	bash -c '$(BIN)/pytest --numprocesses auto --maxprocesses 4 $(QUICK) $(ARGS)'

test-llm: .venv/.dev ## Each agent design against a real small model, which it downloads
	$(BIN)/pytest -m llm -s $(ARGS)

test-gpu: .venv/.dev ## CUDA in each sandbox that works here; needs an NVIDIA GPU
	$(BIN)/pytest -m gpu tests/gpu $(ARGS)

lint: .venv/.dev ## ruff, mypy and the import rules
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

bench: .venv/.dev ## Speed and memory, beside the peers, which it installs
	$(BIN)/python -m benchmarks $(ARGS)

bench-tagger: .venv/.dev ## The tagger against the labelled corpus
	$(BIN)/python -m benchmarks.tagger $(ARGS)

lock: .venv/.dev ## Pin the dependencies again
	$(BIN)/uv pip compile --quiet --universal --python-version 3.11 --no-header --no-annotate \
		pyproject.toml --extra dev --extra dicom --extra mcp --extra parquet --output-file $(LOCK)

$(BIN)/pip:
	@test -n "$(PYTHON)" || { echo "medstage needs Python 3.11 or later. Install it, or give PYTHON=PATH." >&2; exit 2; }
	@$(PYTHON) -m venv .venv >&2 || { rm -rf .venv; echo "Could not make .venv. On Debian or Ubuntu, install python3-venv." >&2; exit 2; }

.venv/.core: pyproject.toml $(LOCK) | $(BIN)/pip
	@echo "Installing medstage into .venv. This takes a few minutes, once." >&2
	@$(INSTALL) --editable . >&2
	@touch $@

.venv/.dev: pyproject.toml $(LOCK) | $(BIN)/pip
	@echo "Installing medstage and its test tools into .venv." >&2
	@$(INSTALL) --editable '.[dev,dicom,mcp,parquet]' >&2
	@touch .venv/.core $@
