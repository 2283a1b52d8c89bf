PYTHON ?= python$(shell cat .python-version)
BIN := .venv/bin
INSTALLED := .venv/.installed

.PHONY: install demo test test-quick test-browser lint docs benchmark gpu-check lock

install: $(INSTALLED)

demo: $(INSTALLED)
	$(BIN)/python tools/demo.py

# Much of the time goes to starting commands, so two processes beat one with two threads.
test: $(INSTALLED)
	OMP_NUM_THREADS=1 $(BIN)/python -m pytest --numprocesses 2 --dist loadfile

test-quick: $(INSTALLED)
	OMP_NUM_THREADS=1 $(BIN)/python -m pytest --numprocesses 2 --dist loadfile -m quick

test-browser: $(INSTALLED)
	$(BIN)/python -m pytest -m browser

lint: $(INSTALLED)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-logo

# Writes site/index.html, with no network access. A broken link or anchor fails the build.
docs: $(INSTALLED)
	$(BIN)/python -m mkdocs build --strict

benchmark: $(INSTALLED)
	$(BIN)/python -m benchmarks

# Writes work_dirs/gpu-check.md, in under 10 minutes.
gpu-check: $(INSTALLED)
	$(BIN)/python -m benchmarks.gpu_check

# torch goes first, with its dependencies: which CUDA libraries it needs depends on the platform.
# The rest goes in without dependencies, or MMEngine would pull in the OpenCV that needs libGL.
$(INSTALLED): requirements.lock pyproject.toml setup.py .python-version
	$(PYTHON) -c 'import sys; sys.version_info >= (3, 14) or sys.exit("Python 3.14 is needed")'
	$(PYTHON) -m venv --clear .venv
	$(BIN)/python -m pip install --quiet --constraint requirements.lock torch
	$(BIN)/python -m pip install --quiet --no-deps --requirement requirements.lock
	$(BIN)/python -m pip install --quiet --no-deps --no-build-isolation --editable .
	touch $@

# Resolves pyproject.toml afresh, keeping the locked torch.
lock:
	rm -rf build/lock
	$(PYTHON) -m venv build/lock
	build/lock/bin/python -m pip install --quiet $$(grep '^torch==' requirements.lock) '.[dev]'
	{ echo '# Written by `make lock`.'; \
	  build/lock/bin/python -m pip freeze --all --exclude pip --exclude mmseg-hyp \
	  | grep -Ev '^(nvidia-|cuda-|triton==)' \
	  | sed -e 's/^opencv-python==/opencv-python-headless==/' -e 's/+.*//'; } > build/requirements.lock
	mv build/requirements.lock requirements.lock
	rm -rf build/lock
