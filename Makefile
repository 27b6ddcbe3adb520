PYTHON ?= python3
DATA ?= $(error set DATA to the folder with the data sets; see docs/benchmarks.md)
BIN := .venv/bin
# Compiling every module of every dependency would take minutes.
INSTALL := install --no-compile
# So each is compiled on first use. Without its bytecode, every command would compile it again.
unexport PYTHONDONTWRITEBYTECODE
# The tests' many packages go in sooner with uv. It ignores pip's settings, so behind a mirror pip takes over.
UV := .tools/uv/bin/uv
quick_install = $(UV) pip install --quiet --python $(1) $(2) || $(1)/bin/pip $(INSTALL) $(2)
BENCH := $(BIN)/python -m benchmarks

.PHONY: demo test quick pytest sequences chaos clouds images soak bench bench-quality bench-serving bench-sampling bench-delays \
	bench-entities bench-console bench-cluster xgboosts acceptance lint docs setup prerequisites

demo: setup
	$(BIN)/streamtrain demo

test:
	@$(MAKE) --no-print-directory --jobs 2 .venv/dev .tools/mlflow/installed
	@$(MAKE) --no-print-directory --jobs 2 lint pytest

# A third process uses the time that the others spend waiting for Spark and Kafka.
pytest: .venv/dev setup
	$(BIN)/pytest --numprocesses 3 --dist loadgroup --no-loadscope-reorder

quick: .venv/dev
	$(BIN)/pytest --numprocesses 2 --dist loadgroup --no-loadscope-reorder -m quick

sequences: .venv/dev
	SEQUENCES=2000 $(BIN)/pytest --numprocesses 2 tests/system

chaos: .venv/dev setup
	$(BIN)/pytest -m chaos

clouds: .venv/dev setup
	$(BIN)/pytest -m clouds

images: .venv/dev setup
	$(BIN)/pytest -m images --capture=no

soak: .venv/dev setup
	$(BENCH).soak

bench: .venv/dev setup
	$(BENCH).freshness $(DATA)
	$(BENCH).ingest
	$(BENCH).parsing
	$(BENCH).estimators warm cold
	$(BENCH).quality $(DATA) cost
	$(BENCH).scale

bench-quality: .venv/dev
	$(BENCH).quality $(DATA) seeds baselines corrupt late category
	$(BENCH).decisions $(DATA)
	$(BENCH).inferred $(DATA)

bench-delays: .venv/dev setup
	$(BENCH).delays

bench-entities: .venv/dev setup .tools/mlserver/installed
	$(BENCH).activity $(CURDIR)/.tools/mlserver/bin/mlserver
	$(BENCH).live
	$(BENCH).outages
	$(BENCH).bucket_requests
	$(BENCH).latency
	$(BENCH).many_cards
	$(BENCH).erasure
	$(BENCH).controls
	$(BENCH).quality $(DATA) entities

bench-console: .venv/dev
	$(BENCH).console

bench-cluster: .venv/dev setup
	$(BENCH).cluster

bench-sampling: .venv/dev setup
	$(BENCH).estimators sampling

bench-serving: .venv/dev .tools/mlserver/installed
	$(BENCH).serving $(CURDIR)/.tools/mlserver/bin/mlserver

xgboosts: .venv/dev
	$(BENCH).xgboosts

acceptance: .venv/dev setup
	$(BENCH).acceptance $(DATA)

lint: .venv/dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

docs: .venv/dev
	$(BIN)/mkdocs build

setup: .venv/installed
	@$(BIN)/streamtrain jars

.venv/installed: pyproject.toml | $(BIN)/pip prerequisites
	$(BIN)/pip $(INSTALL) --editable .
	@touch $@

.venv/dev: pyproject.toml | $(BIN)/pip $(UV) prerequisites
	$(call quick_install,.venv,--editable '.[dev]')
	@touch $@ .venv/installed

$(BIN)/pip: | prerequisites
	$(PYTHON) -m venv .venv

$(UV): | $(BIN)/pip
	$(BIN)/pip $(INSTALL) --quiet --target .tools/uv 'uv>=0.13,<0.14'

# These two have environments of their own, since their pins clash with ours.
.tools/mlflow/installed: | $(UV) prerequisites
	$(PYTHON) -m venv $(@D)
	$(call quick_install,$(@D),'mlflow~=3.19')
	@touch $@

.tools/mlserver/installed:
	$(PYTHON) -m venv $(@D)
	$(@D)/bin/pip $(INSTALL) mlserver==1.7.1 uvloop==0.21.0 xgboost-cpu==3.2.0 scikit-learn 'valkey[libvalkey]~=6.1' \
		opentelemetry-instrumentation-fastapi==0.67b1 opentelemetry-instrumentation-grpc==0.67b1
	$(@D)/bin/pip $(INSTALL) --no-deps mlserver-xgboost==1.7.1
	@touch $@

prerequisites:
	@$(PYTHON) -c 'import sys; sys.version_info >= (3, 11) or sys.exit("Python 3.11 or newer is needed: run make PYTHON=python3.11")'
