cmake_minimum_required(VERSION 3.22...4.1)
project(
  allocbench
  VERSION 0.1.0
  DESCRIPTION "What it costs to create and move a CUDA tensor, as a Google Benchmark plugin"
  LANGUAGES CXX)

if(SKBUILD)
  # With no toolkit, a wheel holds the Python alone.
  find_package(CUDAToolkit 12)
  if(NOT CUDAToolkit_FOUND OR NOT CUDAToolkit_NVCC_EXECUTABLE)
    message(WARNING "allocbench: no CUDA Toolkit, so installing no bench_alloc and no module")
    return()
  endif()
endif()

include(cmake/options.cmake)
include(cmake/toolchain.cmake)
include(cmake/dependencies.cmake)
include(cmake/targets.cmake)
include(cmake/allocbench-comparison.cmake)

add_subdirectory(lib)
if(ALLOCBENCH_BUILD_FIXTURES)
  add_subdirectory(benchmarks)
endif()
if(ALLOCBENCH_BUILD_TESTS)
  enable_testing()
  add_subdirectory(tests)
endif()
if(SKBUILD)
  include(cmake/wheel.cmake)
endif()
if(ALLOCBENCH_INSTALL)
  include(cmake/install.cmake)
endif()
if(ALLOCBENCH_INSTALL AND PROJECT_IS_TOP_LEVEL)
  include(cmake/package.cmake)
endif()
