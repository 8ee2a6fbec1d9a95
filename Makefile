# Every target first sets up .venv. It needs Python 3.11 or 3.12: choose one with `make PYTHON=python3.12`.
PYTHON ?= python3
BIN := .venv/bin

.PHONY: install demo check test test-gpu prove-gpu lint rendered outputs

install: .venv/installed

.venv/installed: pyproject.toml constraints.txt
	@$(PYTHON) -c 'import sys; sys.exit(None if (3, 11) <= sys.version_info < (3, 13) else "error: geodiffusion needs Python 3.11 or 3.12; try make PYTHON=python3.12")'
	$(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --quiet --constraint constraints.txt --editable '.[dev,mmdet,dask]'
	@# mmdet brings the OpenCV build that needs libGL, which servers lack. The headless one goes over it.
	$(BIN)/python -m pip install --quiet --constraint constraints.txt --force-reinstall --no-deps opencv-python-headless
	touch $@

demo: install
	$(BIN)/geodiffusion run

check: lint
	$(BIN)/pytest -m 'not gpu and not slow' --dist=worksteal

test: install
	$(BIN)/pytest

test-gpu: install
	$(BIN)/pytest -m gpu --dist=load

prove-gpu: install
	$(BIN)/python -m benchmarks.gpu

lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

# The checkout's params.yaml, dvc.yaml and docs/settings.md are made from the code.
rendered: install
	$(BIN)/python -m flows.workspace.rendered

outputs: install
	HF_HUB_DISABLE_PROGRESS_BARS=1 PYTHONPATH=.:tests $(BIN)/python -P tests/outputs.py
