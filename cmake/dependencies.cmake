# Each dependency is the host project's target, else an installed package, else a pinned download.

find_package(Threads REQUIRED)
if(ALLOCBENCH_BUILD_FIXTURES OR ALLOCBENCH_BUILD_TESTS)
  find_package(CUDAToolkit 12 REQUIRED)
else()
  find_package(CUDAToolkit 12 QUIET)
endif()
if(CUDAToolkit_FOUND)
  include("${CMAKE_CURRENT_LIST_DIR}/allocbench-cuda.cmake")
  allocbench_import_cuda("${BUILD_SHARED_LIBS}")
else()
  message(STATUS "allocbench: providing allocbench::trace only; allocbench::tensor needs the CUDA "
                 "Toolkit, 12.0 or later")
endif()

function(allocbench_fetch name tag debian_packages)
  if(NOT ALLOCBENCH_FETCH)
    message(FATAL_ERROR "allocbench needs ${name}. Install it (on Debian and Ubuntu: "
                        "${debian_packages}) or add its prefix to CMAKE_PREFIX_PATH.")
  endif()
  message(STATUS "allocbench: ${name} is not installed; building ${tag} from source")
  include(FetchContent)
  FetchContent_Declare(
    ${name}
    GIT_REPOSITORY https://github.com/google/${name}.git
    GIT_TAG ${tag}
    GIT_SHALLOW ON)
  set(CMAKE_POLICY_DEFAULT_CMP0077 NEW)
  set(CMAKE_COMPILE_WARNING_AS_ERROR OFF)
  set(BENCHMARK_ENABLE_TESTING OFF)
  set(BENCHMARK_ENABLE_WERROR OFF)
  set(BENCHMARK_INSTALL_DOCS OFF)
  # An installed allocbench::fixtures is of no use without the library it was built against.
  set(BENCHMARK_ENABLE_INSTALL ${ALLOCBENCH_INSTALL})
  set(INSTALL_GTEST OFF)
  FetchContent_MakeAvailable(${name})
endfunction()

if(ALLOCBENCH_BUILD_FIXTURES AND NOT TARGET benchmark::benchmark)
  find_package(benchmark 1.7.1 CONFIG QUIET)
  if(NOT benchmark_FOUND)
    set(benchmark_VERSION 1.9.5)
    allocbench_fetch(benchmark v${benchmark_VERSION} libbenchmark-dev)
  endif()
endif()

if(ALLOCBENCH_BUILD_TESTS AND NOT TARGET GTest::gmock_main)
  find_package(GTest 1.11 CONFIG QUIET)
  if(NOT GTest_FOUND)
    allocbench_fetch(googletest v1.14.0 "libgtest-dev and libgmock-dev")
  elseif(NOT TARGET GTest::gmock_main)
    message(FATAL_ERROR "The GoogleTest in ${GTest_DIR} lacks GoogleMock. Install it (on Debian "
                        "and Ubuntu: libgmock-dev) or set ALLOCBENCH_BUILD_TESTS=OFF.")
  endif()
endif()
