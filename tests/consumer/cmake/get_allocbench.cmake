# The three ways to get allocbench. A real project keeps one.

set(ALLOCBENCH_FROM folder CACHE STRING "package, git or folder")

if(ALLOCBENCH_FROM STREQUAL "package")
  find_package(allocbench 0.1 REQUIRED)
elseif(ALLOCBENCH_FROM STREQUAL "git")
  include(FetchContent)
  FetchContent_Declare(allocbench GIT_REPOSITORY "${ALLOCBENCH_URL}" GIT_TAG "${ALLOCBENCH_TAG}")
  FetchContent_MakeAvailable(allocbench)
elseif(ALLOCBENCH_FROM STREQUAL "folder")
  add_subdirectory("${CMAKE_CURRENT_LIST_DIR}/../../.." allocbench)
else()
  message(FATAL_ERROR "ALLOCBENCH_FROM must be package, git or folder")
endif()
