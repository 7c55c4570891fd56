# Each target builds the package into a virtual environment of its own.
PYTHON ?= python3
SOURCES := pyproject.toml setup.py $(shell find src -name '*.py' -o -name '*.p[xy][ix]' -o -name '*.h')

.PHONY: demo test lint bench clean
.SECONDARY:

demo: .venv-demo/installed
	.venv-demo/bin/python examples/demo.py

test: .venv-test/installed
	.venv-test/bin/python -m pytest $(ARGS)

lint: export PATH := $(CURDIR)/.venv-lint/bin:$(PATH)
lint: .venv-lint/installed
	ruff check && ruff format --check
	cython-lint src/expfam/*.pyx src/expfam/_loops/*.pxi && mypy
	stubtest expfam._kernels --mypy-config-file pyproject.toml && lint-imports

bench: .venv-bench/installed
	.venv-bench/bin/python -m pytest bench $(ARGS)

build/wheel/built: $(SOURCES)
	rm -rf build/wheel build/lib.*
	$(PYTHON) -m venv .venv-build
	.venv-build/bin/python -m pip wheel --quiet --no-deps --wheel-dir build/wheel .
	touch $@

.venv-%/installed: build/wheel/built
	$(PYTHON) -m venv .venv-$*
	.venv-$*/bin/python -m pip install --quiet --force-reinstall --no-deps build/wheel/*.whl
	.venv-$*/bin/python -m pip install --quiet "$$(echo build/wheel/*.whl)$(if $(filter demo,$*),,[$*])"
	touch $@

clean:
	rm -rf build dist .venv-* src/*.egg-info src/expfam/*.so
