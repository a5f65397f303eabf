# `cpack` in the build folder makes a relocatable archive of everything that is installed.

set(CPACK_GENERATOR TGZ)
set(CPACK_SYSTEM_NAME "linux-${CMAKE_SYSTEM_PROCESSOR}-cuda${CUDAToolkit_VERSION_MAJOR}")
set(CPACK_SOURCE_GENERATOR TGZ)
set(CPACK_SOURCE_IGNORE_FILES "/\\.git/" "^${PROJECT_SOURCE_DIR}/build[^/]*/" "/__pycache__/"
                              "/\\.[a-z]+_cache/")
set(CPACK_VERBATIM_VARIABLES ON)
include(CPack)
