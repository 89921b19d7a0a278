PYTHON ?= python3
DATASET ?= critters
VENV ?= .venv
# Jupyter finds its kernel's Python on the PATH.
RUN := PATH="$(abspath $(VENV))/bin:$$PATH"
READY := $(VENV)/.installed
PYTEST := OMP_NUM_THREADS=1 pytest --numprocesses auto --maxprocesses 4

.PHONY: install train test test-all lint book book-with-photos lab notebooks results bench

install: $(READY)

$(READY): pyproject.toml
	$(PYTHON) install.py --venv "$(VENV)" $(if $(filter cpu,$(TORCH)),--cpu)

train: $(READY)
	$(RUN) papermill notebooks/train.ipynb -r dataset "$(DATASET)" $(ARGS)

test: $(READY)
	$(RUN) $(PYTEST) -m "not slow and not hub" $(ARGS)

# What `make test` leaves out.
test-all: $(READY)
	$(RUN) $(PYTEST) -m "slow or hub" --dist loadfile $(ARGS)

lint: $(READY)
	$(RUN) ruff check .
	$(RUN) ruff format --check .
	$(RUN) mypy
	$(RUN) lint-imports --no-cache

book: $(READY)
	rm -rf _build
	$(RUN) jupyter-book build . --warningiserror --keep-going
	@echo "Open _build/html/index.html"

book-with-photos: $(READY)
	$(RUN) pdisco download flowers cub
	$(MAKE) book

# JupyterLab saves outputs, and with them data set photos, so it gets a copy that git ignores.
lab: $(READY)
	$(RUN) python -m book.lab
	$(RUN) jupyter lab notebooks/my-explorer.ipynb

# One way only: `jupytext --sync` goes by modification time, and can erase an edit.
notebooks: $(READY)
	$(RUN) python -m book.generated
	$(RUN) jupytext --quiet --to ipynb --update notebooks/*.py

results: $(READY)
	$(RUN) python -m experiments $(ARGS)

bench: $(READY)
	$(RUN) python -m benchmarks $(ARGS)
