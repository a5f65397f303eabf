# The test `test_headers` compiles each public header alone: .hpp with the host compiler, .cuh with
# nvcc. A released header must also give the names in `released_names_<header>`. The test is outside
# the default build, which it would otherwise slow for every user.

set(root "${PROJECT_SOURCE_DIR}/include/allocbench")
file(GLOB_RECURSE headers CONFIGURE_DEPENDS RELATIVE "${root}" "${root}/*.hpp" "${root}/*.cuh")
list(FILTER headers EXCLUDE REGEX "(^|/)detail/")

# To compile a forwarder is to compile the one header that it includes.
foreach(header IN LISTS released_headers)
  if(EXISTS "${root}/${header}")
    file(READ "${root}/${header}" start LIMIT 100)
    if(start MATCHES "^#include <allocbench/([^>]+)>")
      list(REMOVE_ITEM headers "${CMAKE_MATCH_1}")
    endif()
  endif()
endforeach()
list(APPEND headers ${released_headers})
list(REMOVE_DUPLICATES headers)
list(FILTER headers EXCLUDE REGEX "^interop/(${missing_libraries})\\.")
if(NOT ALLOCBENCH_BUILD_FIXTURES)
  list(FILTER headers EXCLUDE REGEX "^(bench|suite)/|\\.cuh$")
endif()

set(sources "")
foreach(header IN LISTS headers)
  string(REGEX REPLACE "\\.hpp$" ".cpp" source "${CMAKE_CURRENT_BINARY_DIR}/headers/${header}")
  string(REGEX REPLACE "\\.cuh$" ".cu" source "${source}")
  set(text "#include <allocbench/${header}>\nnamespace released {\n")
  foreach(name IN LISTS released_names_${header})
    string(APPEND text "using allocbench::${name};\n")
  endforeach()
  file(CONFIGURE OUTPUT "${source}" CONTENT "${text}}\n")
  list(APPEND sources "${source}")
endforeach()

add_library(header_checks OBJECT EXCLUDE_FROM_ALL ${sources})
target_link_libraries(header_checks PRIVATE allocbench::tensor no_runtime
                                            $<TARGET_NAME_IF_EXISTS:benchmark::benchmark>)

cmake_host_system_information(RESULT cores QUERY NUMBER_OF_LOGICAL_CORES)
add_test(NAME test_headers COMMAND "${CMAKE_COMMAND}" --build "${PROJECT_BINARY_DIR}" --config
                                   $<CONFIG> --target header_checks --parallel ${cores})
set_tests_properties(test_headers PROPERTIES RUN_SERIAL ON)
