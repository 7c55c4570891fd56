# Each target builds the package into a virtual environment of its own.
PYTHON ?= python3
SOURCES := pyproject.toml setup.py $(shell find src -name '*.py' -o -name '*.p[xy][ix]' -o -name '*.h')

.PHONY: demo test sweeps docs lint bench sanitize clean
.SECONDARY:

demo: .venv-demo/installed
	.venv-demo/bin/python examples/demo.py

test: .venv-test/installed
	.venv-test/bin/python -m pytest -n logical --dist worksteal -m "not sweep" $(ARGS)

sweeps: .venv-test/installed
	.venv-test/bin/python -m pytest -n logical --dist worksteal -m sweep $(ARGS)

docs: .venv-docs/installed
	.venv-docs/bin/python docs/site/pictures.py
	.venv-docs/bin/python -m mkdocs build --strict

lint: export PATH := $(CURDIR)/.venv-lint/bin:$(PATH)
lint: .venv-lint/installed
	ruff check && ruff format --check
	cython-lint src/expfam/*.pyx src/expfam/_loops/*/*.pxi && mypy
	stubtest expfam._kernels --mypy-config-file pyproject.toml && lint-imports

bench: .venv-bench/installed
	.venv-bench/bin/python -m pytest bench $(ARGS)

# The interpreter is not built with the sanitizers, so their runtime is loaded before it.
SANITIZED = ASAN_OPTIONS=detect_leaks=0:allocator_may_return_null=1 PYTHONMALLOC=malloc \
	LD_PRELOAD="$$($(CC) -print-file-name=libasan.so) $$($(CC) -print-file-name=libstdc++.so)" \
	PYTHONPATH=$(CURDIR)/build/checked/site .venv-test/bin/python -m pytest --capture=sys

sanitize: .venv-test/installed build/checked/installed
	$(SANITIZED) -m "not memory and not sweep" $(ARGS)
	EXPFAM_ISA=baseline $(SANITIZED) -m "kernels and not sweep" $(ARGS)

build/checked/installed: $(SOURCES) .venv-test/installed
	rm -rf build/checked
	EXPFAM_SANITIZE=1 .venv-test/bin/python -m pip install --quiet --no-deps --target build/checked/site .
	touch $@

include .ci/aarch64.mk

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
