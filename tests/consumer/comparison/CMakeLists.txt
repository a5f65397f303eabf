# Comparisons as CTest tests. None needs a GPU.
cmake_minimum_required(VERSION 3.22...4.1)
project(comparison LANGUAGES CXX)

find_package(benchmark REQUIRED)
include(../cmake/guest_checks.cmake)

foreach(seconds 1 2)
  add_executable(takes_${seconds} stated_time.cpp)
  target_compile_definitions(takes_${seconds} PRIVATE SECONDS=${seconds})
  target_link_libraries(takes_${seconds} PRIVATE benchmark::benchmark_main)
  set_target_properties(takes_${seconds} PROPERTIES OUTPUT_NAME bench RUNTIME_OUTPUT_DIRECTORY ${seconds})
endforeach()

enable_testing()
allocbench_add_comparison(equal baseline.json takes_1)
allocbench_add_comparison(allowed baseline.json takes_2 --threshold=150)
allocbench_add_comparison(slower_fails baseline.json takes_2)
allocbench_add_comparison(no_baseline_fails absent.json takes_1)
set_tests_properties(slower_fails no_baseline_fails PROPERTIES WILL_FAIL ON)
allocbench_add_comparison(folders $<TARGET_FILE_DIR:takes_1> $<TARGET_FILE_DIR:takes_2>)
set_tests_properties(folders PROPERTIES PASS_REGULAR_EXPRESSION "slower +bench: step")
