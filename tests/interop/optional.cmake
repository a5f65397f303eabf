# Sets `missing_libraries`, a pattern for the interop headers that this machine cannot compile.

set(missing_libraries none)
if(CUDAToolkit_VERSION VERSION_LESS 12.4)
  string(APPEND missing_libraries "|memory_resource")
endif()

find_path(ALLOCBENCH_DLPACK_INCLUDE dlpack/dlpack.h)
set(is_version_1 "")
if(ALLOCBENCH_DLPACK_INCLUDE)
  file(STRINGS "${ALLOCBENCH_DLPACK_INCLUDE}/dlpack/dlpack.h" is_version_1
       REGEX "define DLPACK_MAJOR_VERSION 1$")
endif()
if(is_version_1)
  target_include_directories(no_runtime SYSTEM INTERFACE "${ALLOCBENCH_DLPACK_INCLUDE}")
else()
  message(STATUS "allocbench: not testing interop/dlpack.hpp: no DLPack 1.x header found")
  string(APPEND missing_libraries "|dlpack")
endif()
