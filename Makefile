PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
INSTALL := $(BIN)/pip install --quiet --disable-pip-version-check --constraint constraints.txt

.PHONY: serve test quick generate bench

serve: $(VENV)/.runtime
	$(BIN)/opwright serve

test: $(VENV)/.dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports
	$(BIN)/pytest --numprocesses auto --maxprocesses 4 --dist loadfile

# Lint, types, and the tests that guard the contract and the layers beneath it.
QUICK ?= tests/test_public_surface.py tests/test_layout.py tests/core tests/ops/test_registry.py tests/conformance/test_acl.py \
	tests/conformance/test_reports.py tests/graph/test_model.py tests/importers/test_engine_answers.py tests/service/test_compute.py
quick: $(VENV)/.dev
	$(BIN)/ruff check .
	$(BIN)/mypy
	$(BIN)/lint-imports
	$(BIN)/pytest --numprocesses auto --maxprocesses 4 --dist loadfile $(QUICK)

generate: $(VENV)/.runtime
	$(BIN)/python -m tools.generate

# One after another, since they share the cores. BENCH picks some: make bench BENCH=service
BENCH ?= pooling moving streaming gemm attention recurrent other_operators models published precision new_shapes layers planning \
	scaling cold_start service served_model load docs_viewer explaining explain_memory finding_faults checking comparing
bench: $(VENV)/.dev
	for name in $(BENCH); do $(BIN)/python -m benchmarks.$$name || exit; done

$(VENV)/.runtime: pyproject.toml constraints.txt
	$(PYTHON) -m venv $(VENV)
	$(INSTALL) --editable .
	$(BIN)/python -m compileall -q kernels service
	touch $@

# OpenVINO comes without its dependencies, since the only one that is missing is its telemetry.
$(VENV)/.dev: $(VENV)/.runtime
	$(INSTALL) --editable '.[dev]'
	$(INSTALL) --no-deps openvino
	touch $@
