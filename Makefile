ENV := .conda
BIN := $(ENV)/bin
READY := $(ENV)/.ready
OWN_MICROMAMBA := .micromamba/env/bin/micromamba
CONDA ?= $(shell command -v micromamba || command -v mamba || command -v conda || echo $(OWN_MICROMAMBA))

.PHONY: env quickstart test lint wheel-test

env: $(READY)

quickstart: $(READY)
	$(BIN)/python demo/quickstart.py

test: $(READY)
	$(BIN)/python -m pytest -n 2

lint: $(READY)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

wheel-test: $(READY)
	bash scripts/try_packages.sh $(BIN)/python

$(READY): environment.yml setup.py | $(filter $(OWN_MICROMAMBA),$(CONDA))
	rm -rf $(ENV)
	"$(CONDA)" env create --yes --quiet --prefix "$(CURDIR)/$(ENV)" --file environment.yml
	$(BIN)/python -m pip install --quiet --no-deps --no-build-isolation --editable .
	touch $@

$(OWN_MICROMAMBA):
	python3 -m pip install --quiet --target .micromamba/rattler py-rattler
	PYTHONPATH=.micromamba/rattler python3 scripts/get_micromamba.py .micromamba/env
