# Tensors with the host compiler alone: no CUDA language and no Google Benchmark.
cmake_minimum_required(VERSION 3.22...4.1)
project(tensor_only LANGUAGES CXX)

include(../cmake/guest_checks.cmake)

add_executable(tensors tensors.cpp)
target_link_libraries(tensors PRIVATE allocbench::tensor)

enable_testing()
add_test(NAME tensors COMMAND tensors)
