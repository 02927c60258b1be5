# Each target sets up the environment that it needs. Choose the interpreter with PYTHON=python3.12.
PYTHON ?= python3
INSTALLER ?= uv
SOURCE ?= wheel
VERSION := $(shell $(PYTHON) -c "import sys; print('%d.%d' % sys.version_info[:2])")
VENV := .venv-$(VERSION)
EXTRAS := $(VENV)-extras
CELLPOSE3 := $(VENV)-cellpose3
UV := .venv-uv/bin/uv
INSTALL := $(UV) pip install --quiet --compile-bytecode --python
# uv has certificates of its own, and would ignore those that the machine has for a proxy.
export UV_NATIVE_TLS := true

.PHONY: demo test test-all lint docs check-install

demo: $(VENV)/ready
	$(VENV)/bin/psam demo --output psam-demo

test: $(VENV)/ready
	OMP_NUM_THREADS=1 $(VENV)/bin/pytest -q -m "not extras" --numprocesses auto --maxprocesses 4 --dist loadfile

# Needs Java, Chromium and SLURM too.
test-all: test $(EXTRAS)/ready $(CELLPOSE3)/ready
	$(EXTRAS)/bin/pytest -q -m extras
	$(CELLPOSE3)/bin/pytest -q -m extras tests/seg/test_cellpose.py

lint: $(VENV)/ready
	$(VENV)/bin/ruff check .
	$(VENV)/bin/ruff format --check .
	$(VENV)/bin/mypy

# Runs the tutorials, one of which needs Java.
docs: $(EXTRAS)/ready
	PATH="$(abspath $(EXTRAS))/bin:$$PATH" $(EXTRAS)/bin/sphinx-build -W --keep-going docs docs/_build/html

# Choose with INSTALLER=uv or pip, and SOURCE=wheel or git, which takes the last commit.
check-install: $(UV)
	.ci/check-install $(PYTHON) $(INSTALLER) $(SOURCE)

$(UV):
	$(PYTHON) -m venv .venv-uv
	.venv-uv/bin/pip install --quiet uv

$(VENV)/ready: pyproject.toml | $(UV)
	$(UV) venv --quiet --clear --python $(PYTHON) $(@D)
	$(INSTALL) $(@D) --editable ".[test,lint]"
	touch $@

$(EXTRAS)/ready: pyproject.toml | $(UV)
	$(UV) venv --quiet --clear --python $(PYTHON) $(@D)
	$(INSTALL) $(@D) --editable ".[test,docs,train,cellpose,stitch]"
	touch $@

# Cellpose 3 pins a NumPy that the rest cannot use, and works without the pin.
$(CELLPOSE3)/ready: pyproject.toml | $(UV)
	$(UV) venv --quiet --clear --python $(PYTHON) $(@D)
	$(INSTALL) $(@D) --editable ".[test,train]" fastremap fill-voids natsort opencv-python-headless roifile
	$(INSTALL) $(@D) --no-deps cellpose==3.1.1.3
	touch $@
