# A front end to CMake that first installs what is missing.
#
#   make                    bench_alloc and allocbench, in build/bin
#   make bench ARGS='...'   build and run bench_alloc; standard output holds its results only
#   make test               build and run every test
#
# Put ARGS in single quotes. It is split at spaces, and nothing else in it is special, except that
# inner quotes keep a space:  ARGS='--benchmark_filter=^(fill|copy)/.*time$ --sizes="4 KiB"'
# CMAKE_ARGS is split likewise, and goes to CMake:  CMAKE_ARGS='-DCMAKE_CUDA_ARCHITECTURES=90'

BUILD ?= build
JOBS ?= $(shell nproc)

scripts := cmake/scripts
define newline


endef
quote = '$(subst $(newline), ,$(subst ','\'',$(1)))'
configure = $(scripts)/with-arguments.sh $(call quote,$(value CMAKE_ARGS)) \
	cmake -S . -B '$(BUILD)'
# CMake's own makefiles must not inherit this one's variables and job server.
detached := env -u MAKEFLAGS -u MAKELEVEL
build = $(detached) cmake --build '$(BUILD)' --parallel $(JOBS)
# Until `make test` has run, GoogleTest is not needed.
without_tests = $(if $(wildcard $(BUILD)/CMakeCache.txt),,-DALLOCBENCH_BUILD_TESTS=OFF)

# Exporting them would expand any $ that they hold.
unexport ARGS CMAKE_ARGS

.PHONY: all bench test clean
.NOTPARALLEL:

all:
	@$(scripts)/system-packages.sh build
	@$(configure) $(without_tests)
	@$(build) --target bench_alloc allocbench_main allocbench_profiler
	@$(scripts)/python-packages.sh '$(BUILD)/venv' scipy matplotlib jinja2

bench:
	@$(scripts)/system-packages.sh build >&2
	@$(configure) $(without_tests) >&2
	@$(build) --target bench_alloc >&2
	@$(scripts)/with-arguments.sh $(call quote,$(value ARGS)) '$(BUILD)/bin/bench_alloc'

test:
	@$(scripts)/system-packages.sh build test
	@$(scripts)/python-packages.sh '$(BUILD)/venv' scipy matplotlib jinja2 pytest
	@$(configure) -DALLOCBENCH_BUILD_TESTS=ON
	@$(build)
	@$(detached) ctest --test-dir '$(BUILD)' --verbose --no-tests=error

clean:
	@if [ -f '$(BUILD)/CMakeCache.txt' ]; then rm -rf '$(BUILD)'; fi
