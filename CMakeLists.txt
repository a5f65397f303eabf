cmake_minimum_required(VERSION 3.22...4.1)
project(
  allocbench
  VERSION 0.1.0
  DESCRIPTION "What it costs to create and move a CUDA tensor, as a Google Benchmark plugin"
  LANGUAGES CXX)

include(cmake/options.cmake)
include(cmake/toolchain.cmake)
include(cmake/dependencies.cmake)
include(cmake/targets.cmake)

add_subdirectory(lib)
if(ALLOCBENCH_BUILD_FIXTURES)
  add_subdirectory(benchmarks)
endif()
if(ALLOCBENCH_BUILD_TESTS)
  enable_testing()
  add_subdirectory(tests)
endif()
if(ALLOCBENCH_INSTALL)
  include(cmake/install.cmake)
endif()
if(ALLOCBENCH_INSTALL AND PROJECT_IS_TOP_LEVEL)
  include(cmake/package.cmake)
endif()
