# What to build. A guest adds nothing to its host's cache: the host sets these as variables.

function(allocbench_option name description top_level_default guest_default)
  if(PROJECT_IS_TOP_LEVEL)
    option(${name} "${description}" ${top_level_default})
  elseif(NOT DEFINED ${name})
    set(${name} ${guest_default} PARENT_SCOPE)
  endif()
endfunction()

# A guest offers the fixtures when its host has what they need, and otherwise goes without.
set(host_has_prerequisites OFF)
if(NOT PROJECT_IS_TOP_LEVEL AND NOT DEFINED ALLOCBENCH_BUILD_FIXTURES)
  if(CMAKE_CUDA_COMPILER_LOADED AND NOT TARGET benchmark::benchmark)
    find_package(benchmark 1.7.1 CONFIG QUIET)
  endif()
  if(CMAKE_CUDA_COMPILER_LOADED AND TARGET benchmark::benchmark)
    set(host_has_prerequisites ON)
  else()
    message(STATUS "allocbench: leaving out fixtures, suite and main; they need the "
                   "CUDA language and Google Benchmark to be set up first")
  endif()
endif()

allocbench_option(ALLOCBENCH_BUILD_FIXTURES "Build what needs nvcc and Google Benchmark" ON
                  ${host_has_prerequisites})
allocbench_option(ALLOCBENCH_BUILD_TESTS "Build the tests" ON OFF)
allocbench_option(ALLOCBENCH_UNITY_BUILD "Compile related sources as one file" ON ON)
allocbench_option(ALLOCBENCH_INSTALL "Generate install rules" ON OFF)
allocbench_option(ALLOCBENCH_FETCH "Download Google Benchmark and GoogleTest if missing" ON OFF)
allocbench_option(ALLOCBENCH_USE_RMM "Add RMM's pool to the allocators if RMM is found" ON OFF)
allocbench_option(ALLOCBENCH_USE_PYTORCH "Add PyTorch's allocator and copy if it is found" ON OFF)
allocbench_option(ALLOCBENCH_USE_CCCL "Add CCCL's copy if CCCL 3.6 or later is found" ON OFF)
