# The trace reader alone: no CUDA Toolkit and no Google Benchmark.
cmake_minimum_required(VERSION 3.22...4.1)
project(trace_only LANGUAGES CXX)

cmake_path(SET checkout NORMALIZE "${CMAKE_CURRENT_SOURCE_DIR}/../../..")
if(ALLOCBENCH_FROM STREQUAL "package")
  find_package(allocbench 0.1 REQUIRED COMPONENTS trace)
else()
  add_subdirectory("${checkout}" allocbench)
endif()

add_executable(count_events count_events.cpp)
target_link_libraries(count_events PRIVATE allocbench::trace)

enable_testing()
add_test(NAME count_events COMMAND count_events "${checkout}/benchmarks/traces/resnet50_train.csv")
set_tests_properties(count_events PROPERTIES PASS_REGULAR_EXPRESSION
                                             "^9198 events, at most 7160942224 bytes live\n$")
