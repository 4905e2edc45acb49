PYTHON ?= python3
DEV_EXTRAS := train,dev
# Without the linters, whose own needs would raise the floors.
FLOOR_EXTRAS := train,heic,postgres,signals,traces
PROTOS := $(wildcard proto/conceptserve/v1/*.proto)
# A stamp that is written last, so that an install which was cut short is done again.
DEV := .venv/.installed
PEERS := $(patsubst %,.venv-peers/%/.installed,triton mosec mlserver)
FLOOR_TESTS := $(addprefix tests/,client dataio formats runtime train/training export/bundling \
	server/cases server/http server/process server/telemetry)
PYTEST_OPTIONS := --numprocesses auto --maxprocesses 4 --dist loadfile
# Many container images turn Python's bytecode cache off. Each process that a test starts would then
# compile PyTorch anew.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: help demo test pytest test-quick test-floors docs lint format stubs demo-bundle tools bench gpu-check

help: ## List these targets
	@awk -F':.*## ' '/^[a-z-]+:.*## / { printf "make %-12s %s\n", $$1, $$2 }' $(MAKEFILE_LIST)

demo: .venv-demo/.installed ## Serve the built-in model and correct it; needs no torch
	@.venv-demo/bin/conceptserve demo

test: lint docs pytest ## Set up .venv, and run every check and test

pytest: $(DEV)
	OMP_NUM_THREADS=1 .venv/bin/pytest $(PYTEST_OPTIONS)

test-quick: $(DEV) ## Run the tests that are not marked slow
	OMP_NUM_THREADS=1 .venv/bin/pytest $(PYTEST_OPTIONS) -m "not slow"

test-floors: .venv-floors/.installed ## Run the core tests with the oldest packages that are allowed
	OMP_NUM_THREADS=1 .venv-floors/bin/pytest $(PYTEST_OPTIONS) $(FLOOR_TESTS)

docs: $(DEV) ## Build the documentation into site/; a dead link fails it
	.venv/bin/mkdocs build --strict

lint: $(DEV) ## Check style, types and imports
	.venv/bin/ruff check .
	.venv/bin/ruff format --check .
	.venv/bin/mypy
	.venv/bin/lint-imports

format: $(DEV) ## Fix what ruff can
	.venv/bin/ruff check --fix .
	.venv/bin/ruff format .

stubs: .venv-stubs/.installed ## Generate the Python stubs from proto/
	.venv-stubs/bin/python -m grpc_tools.protoc -Iproto \
		--python_out=client --pyi_out=client --grpc_python_out=client $(PROTOS)
	rm client/conceptserve/v1/open_inference_pb2_grpc.py  # It declares no service.

demo-bundle: $(DEV) ## Train and export the built-in model again
	.venv/bin/python -m examples.digit_sum

tools: .tools/.installed ## Install the programs that the tests need, such as buf and PostgreSQL; needs micromamba

bench: $(DEV) ## Measure the server beside Triton, mosec and MLServer; needs Linux and two cores
	-@$(MAKE) --no-print-directory --keep-going $(PEERS)
	.venv/bin/python -m benchmarks.serving $(BENCH_OPTIONS)

gpu-check: ## Check training and serving on an NVIDIA GPU, with what PYTHON has; installs nothing
	$(PYTHON) -m benchmarks.gpu_check $(GPU_CHECK_OPTIONS)

# $(call install,ARGUMENTS) makes the target's virtual environment and runs pip in it.
define install
	@$(PYTHON) -c 'import sys; sys.version_info >= (3, 11) or sys.exit("conceptserve needs Python 3.11 or newer. Name one: make PYTHON=python3.12 $(MAKECMDGOALS)")'
	test -x $(@D)/bin/pip || $(PYTHON) -m venv $(@D)
	$(@D)/bin/python -m pip install --quiet --disable-pip-version-check $(1)
	@touch $@
endef

$(DEV): pyproject.toml
	$(call install,--no-compile --editable '.[$(DEV_EXTRAS)]')

.venv-demo/.installed: pyproject.toml
	$(call install,--editable .)

.venv-stubs/.installed: proto/requirements.txt
	$(call install,--requirement $<)

.venv-peers/%/.installed: benchmarks/peers/%.txt
	$(call install,--no-compile --requirement $<)

.venv-floors/.installed: pyproject.toml
	mkdir -p $(@D)
	grep -oE '"[a-z0-9-]+>=[0-9.]+' $< | sed -e 's/"//' -e 's/>=/==/' > $(@D)/floors.txt
	$(call install,--no-compile --constraint $(@D)/floors.txt --editable '.[$(FLOOR_EXTRAS)]' \
		hypothesis jsonschema pytest pytest-xdist trustme)

.tools/.installed: Makefile
	micromamba create --yes --quiet --prefix $(CURDIR)/.tools --channel conda-forge \
		buf curl grpcurl docker-compose kubernetes-helm kustomize nginx nodejs postgresql prometheus
	@touch $@
