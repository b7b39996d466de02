ifeq ($(OS),Windows_NT)
PYTHON ?= python
SCRIPTS = Scripts
else
PYTHON ?= python3
SCRIPTS = bin
endif
VENV ?= .venv
CONFIG ?= conf/coinrun.yaml
BIN = $(VENV)/$(SCRIPTS)

.PHONY: train test benchmark lint install resolve

train: install
	$(BIN)/python train.py --config $(CONFIG) $(ARGS)

# OpenAI's procgen has no wheel for ARM, where the test that needs it is skipped.
test: lint $(if $(filter x86_64,$(shell uname -m)),$(VENV)/openai-procgen)
	OPENAI_PROCGEN=$(abspath $(VENV)/openai-procgen) $(BIN)/pytest -n 2 --dist worksteal $(ARGS)

benchmark: install $(VENV)/peer/installed $(VENV)/sbx/installed
	$(BIN)/python -m pip install --quiet mujoco==3.3.0
	$(BIN)/python benchmarks/compare.py $(VENV) $(ARGS)

# Each peer has an environment of its own, since their requirements clash.
$(VENV)/%/installed: benchmarks/%-requirements.txt | $(VENV)/openai-procgen
	$(PYTHON) -m venv $(@D)
	$(@D)/bin/python -m pip install --quiet --requirement $<
	cd $(@D)/lib/python*/site-packages && echo $(abspath $(VENV)/openai-procgen) > procgen.pth
	touch $@

lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-cache

resolve: install
	$(BIN)/python -m pip install --quiet uv
	$(BIN)/python .ci/resolve.py

install: $(VENV)/installed

$(VENV)/installed: pyproject.toml constraints.txt
	$(PYTHON) -m venv $(VENV)
	$(BIN)/python -m pip install --constraint constraints.txt --editable '.[dev]'
	touch $@

# OpenAI's wheel is tagged for Python 3.10, but runs on any. Unpacked here, it lets the tests
# compare its frames with EnvPool's.
$(VENV)/openai-procgen: | install
	$(BIN)/python -m pip install --quiet --no-deps --upgrade --target $@.partial \
		--python-version 3.10 --only-binary :all: procgen==0.10.7
	$(BIN)/python -m pip install --quiet --no-deps --upgrade --target $@.partial \
		gym3==0.3.3 gym==0.26.2 gym-notices cffi pycparser
	mv $@.partial $@
