PYTHON ?= python3
BIN := .venv/bin
export PATH := $(CURDIR)/$(BIN):$(PATH)
PIP := $(BIN)/python -m pip install --quiet --disable-pip-version-check
KERNELS := $(wildcard ext/*.* ext/*/*.* mixframe/_ext/*.pxd)

.PHONY: demo test lint benchmark sanitize clean

demo: .venv/built
	$(BIN)/python examples/describe.py examples/data/penguins.csv

# The two processes fill two cores, so each keeps to one thread. Tests of threading ask for their own.
# The other two settings keep glibc from handing each large temporary back to the system.
# Bytecode is always kept, or each of the dozens of interpreters that the tests start would compile the package afresh.
test: .venv/extra-test
	OMP_NUM_THREADS=1 OPENBLAS_NUM_THREADS=1 MALLOC_MMAP_THRESHOLD_=33554432 MALLOC_TRIM_THRESHOLD_=268435456 \
		PYTHONDONTWRITEBYTECODE= $(BIN)/python -m pytest -q --numprocesses 2 --dist loadfile

lint: .venv/extra-lint
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/cython-lint $(filter-out %.h,$(KERNELS)) examples/compiled_plugin/*/*.pyx
	$(BIN)/mypy

benchmark: .venv/built
	$(BIN)/python -m benchmarks

# Builds a copy with AddressSanitizer and UndefinedBehaviorSanitizer, and runs the kernels' tests on it. Needs GCC.
SANITIZED := build/sanitized
# Some kernels are tested through the families and models that call them.
KERNEL_TESTS := tests/ext tests/chain tests/studies tests/plugins/test_censored.py tests/plugins/test_regression.py \
	tests/model/test_saved.py tests/model/test_damage.py
sanitize: .venv/extra-test
	rm -rf $(SANITIZED) && mkdir -p $(SANITIZED)/source
	tar --create --exclude '*.so' --exclude '*.egg-info' ext mixframe plugins pyproject.toml setup.py README.md LICENSE \
		| tar --extract --directory $(SANITIZED)/source
	CFLAGS="-fsanitize=address,undefined -fno-sanitize-recover=all" \
		$(PIP) --no-deps --target $(SANITIZED)/lib ./$(SANITIZED)/source
	LD_PRELOAD="$$(gcc -print-file-name=libasan.so) $$(gcc -print-file-name=libstdc++.so)" ASAN_OPTIONS=detect_leaks=0 \
		MIXFRAME_TEST_HUGE=1 PYTHONSAFEPATH=1 PYTHONPATH=$(SANITIZED)/lib $(BIN)/python -m pytest -q --capture=sys $(KERNEL_TESTS)

clean:
	rm -rf .venv build dist *.egg-info mixframe/_ext/*.so mixframe/_ext/*/*.so

$(BIN)/python:
	$(PYTHON) -m venv .venv

.venv/built: pyproject.toml setup.py $(KERNELS) | $(BIN)/python
	@echo "Installing into .venv and compiling the kernels; this takes a minute or two."
	$(PIP) --editable .
	@mkdir -p build && touch $@

# Read from pyproject.toml, since installing ".[extra]" would compile the kernels again.
.venv/extra-%: .venv/built
	$(BIN)/python -c "import tomllib; print(*tomllib.load(open('pyproject.toml', 'rb'))['project']['optional-dependencies']['$*'], sep='\n')" > $@.txt
	$(PIP) --requirement $@.txt
	@touch $@
