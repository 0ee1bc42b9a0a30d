PYTHON ?= python3
BIN := .venv/bin

.PHONY: demo test lint docs benchmarks-env clean

# Few of the sample's users come back in any week, so the replay takes long periods.
demo: .venv/.sample
	$(BIN)/dlsrank run sample --out data/demo/lists --overwrite
	$(BIN)/dlsrank backtest sample --every 90d --periods 14 --out data/demo/replay --overwrite
	$(BIN)/dlsrank reviewers sample --out data/demo/reviewers --overwrite

# Two processes fill two cores, and BLAS threads on top would only spin. The tests start many
# more, which must not each compile the source again. Memory that they free is kept for reuse.
test: .venv/.test
	OPENBLAS_NUM_THREADS=1 PYTHONDONTWRITEBYTECODE= \
		MALLOC_TRIM_THRESHOLD_=134217728 MALLOC_MMAP_THRESHOLD_=33554432 MALLOC_TOP_PAD_=67108864 \
		$(BIN)/pytest --numprocesses 2 --dist loadgroup --no-loadscope-reorder

lint: .venv/.test
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

# Any broken link is a warning, and any warning fails the build.
docs: .venv/.docs
	$(BIN)/sphinx-build --quiet --fail-on-warning --fresh-env docs site

benchmarks-env: .venv/.benchmarks

clean:
	rm -rf .venv data/demo site

$(BIN)/python:
	$(PYTHON) -m venv .venv

# One stamp for each extra in pyproject.toml.
.venv/.%: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install --quiet --editable ".[$*]"
	touch $@
