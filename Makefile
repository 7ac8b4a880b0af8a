PYTHON ?= python3
BIN := .venv/bin
INSTALL := $(BIN)/uv pip install --quiet --compile-bytecode --python $(BIN)/python --constraint constraints.txt

.PHONY: run test lint bench pin

run: .venv/.run
	$(BIN)/streampca demo $(ARGS)

test: .venv/.test
	$(BIN)/pytest $(ARGS)

lint: .venv/.test
	$(BIN)/ruff check . scripts/kafka-broker
	$(BIN)/ruff format --check . scripts/kafka-broker
	$(BIN)/mypy

bench: .venv/.test
	$(INSTALL) --group bench
	$(BIN)/uv venv --quiet --allow-existing --python $(BIN)/python .venv/quix
	$(BIN)/uv pip install --quiet --compile-bytecode --python .venv/quix quixstreams==3.28.1 scikit-learn
	for name in library inputs commands telemetry streams scale; do $(BIN)/python benchmarks/$$name.py || exit; done

# Pins every dependency. A uv.lock would also record the registry that they came from.
pin: $(BIN)/uv
	$(BIN)/uv pip compile --quiet pyproject.toml --all-extras --group dev --group bench --universal \
		--python-version 3.11 --no-header --no-annotate --upgrade --output-file constraints.txt

$(BIN)/uv:
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "Python 3.11 or later is needed")'
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --disable-pip-version-check uv

.venv/.run: pyproject.toml constraints.txt | $(BIN)/uv
	$(INSTALL) --editable .
	@touch $@

.venv/.test: pyproject.toml constraints.txt | $(BIN)/uv
	$(INSTALL) --editable '.[avro,protobuf,sklearn,spark]' --group dev
	@touch $@
