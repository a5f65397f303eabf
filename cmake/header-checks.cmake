# The test `test_headers` compiles each public header alone: .hpp with the host compiler, .cuh with
# nvcc. It is outside the default build, which it would otherwise slow for every user.

set(root "${PROJECT_SOURCE_DIR}/include/allocbench")
file(GLOB_RECURSE headers CONFIGURE_DEPENDS RELATIVE "${root}" "${root}/*.hpp" "${root}/*.cuh")
list(FILTER headers EXCLUDE REGEX "(^|/)detail/")
list(FILTER headers EXCLUDE REGEX "^interop/(${missing_libraries})\\.")
if(NOT ALLOCBENCH_BUILD_FIXTURES)
  list(FILTER headers EXCLUDE REGEX "^(bench|suite)/|\\.cuh$")
endif()

set(sources "")
foreach(header IN LISTS headers)
  string(REGEX REPLACE "\\.hpp$" ".cpp" source "${CMAKE_CURRENT_BINARY_DIR}/headers/${header}")
  string(REGEX REPLACE "\\.cuh$" ".cu" source "${source}")
  file(CONFIGURE OUTPUT "${source}" CONTENT "#include <allocbench/${header}>\n")
  list(APPEND sources "${source}")
endforeach()

add_library(header_checks OBJECT EXCLUDE_FROM_ALL ${sources})
target_link_libraries(header_checks PRIVATE allocbench::tensor no_runtime
                                            $<TARGET_NAME_IF_EXISTS:benchmark::benchmark>)

cmake_host_system_information(RESULT cores QUERY NUMBER_OF_LOGICAL_CORES)
add_test(NAME test_headers COMMAND "${CMAKE_COMMAND}" --build "${PROJECT_BINARY_DIR}" --config
                                   $<CONFIG> --target header_checks --parallel ${cores})
set_tests_properties(test_headers PROPERTIES RUN_SERIAL ON)
