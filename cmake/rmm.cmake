# RMM is optional. It bundles a newer CCCL than the toolkit's, and its CMake package would hand
# that to every target. So its files are found directly, and one source alone sees its headers.

# Where the Python in use keeps RMM's wheels.
function(allocbench_rmm_wheel_prefixes result)
  execute_process(
    COMMAND
      python3 -c [[
from importlib.util import find_spec
specs = filter(None, map(find_spec, ["librmm", "rapids_logger"]))
print(*(folder for spec in specs for folder in spec.submodule_search_locations), sep=";", end="")
]]
    OUTPUT_VARIABLE prefixes
    ERROR_QUIET)
  set(${result} "${prefixes}" PARENT_SCOPE)
endfunction()

# Whether `source` compiles with these headers: RMM's interface changes between releases.
function(allocbench_rmm_compiles result source folders definitions)
  # Only success is remembered, so that a repaired installation is noticed.
  if(NOT ALLOCBENCH_RMM_CHECKED STREQUAL folders)
    get_target_property(cuda allocbench::cuda_headers INTERFACE_INCLUDE_DIRECTORIES)
    set(CMAKE_TRY_COMPILE_TARGET_TYPE STATIC_LIBRARY)
    set(CMAKE_CXX_FLAGS "${CMAKE_CXX_FLAGS} -w")
    set(libraries "")
    get_target_property(imported benchmark::benchmark IMPORTED)
    if(imported)
      set(libraries benchmark::benchmark)
    else()
      get_target_property(benchmark_folder benchmark::benchmark SOURCE_DIR)
      list(APPEND cuda "${benchmark_folder}/../include")
    endif()
    list(TRANSFORM definitions PREPEND -D)
    try_compile(
      ALLOCBENCH_RMM_COMPILES "${CMAKE_CURRENT_BINARY_DIR}/rmm_check" SOURCES "${source}"
      CMAKE_FLAGS "-DINCLUDE_DIRECTORIES=${folders};${PROJECT_SOURCE_DIR}/include;${cuda}"
      COMPILE_DEFINITIONS ${definitions}
      LINK_LIBRARIES ${libraries}
      CXX_STANDARD 17
      OUTPUT_VARIABLE log)
    if(NOT ALLOCBENCH_RMM_COMPILES)
      file(WRITE "${CMAKE_CURRENT_BINARY_DIR}/rmm_check.log" "${log}")
      set(${result} OFF PARENT_SCOPE)
      return()
    endif()
    set(ALLOCBENCH_RMM_CHECKED "${folders}" CACHE INTERNAL "")
  endif()
  set(${result} ON PARENT_SCOPE)
endfunction()

# If RMM is usable, adds `source` to `target` and defines ALLOCBENCH_HAS_RMM there.
function(allocbench_add_rmm target source)
  allocbench_rmm_wheel_prefixes(wheels)
  list(APPEND CMAKE_PREFIX_PATH ${wheels})
  # Wheels use lib64 even on distributions where CMake does not look there.
  list(TRANSFORM CMAKE_PREFIX_PATH APPEND /lib64 OUTPUT_VARIABLE lib64)
  find_path(ALLOCBENCH_RMM_INCLUDE rmm/version_config.hpp)
  find_path(ALLOCBENCH_RMM_LOGGER_INCLUDE rapids_logger/logger.hpp)
  find_library(ALLOCBENCH_RMM_LIBRARY rmm HINTS ${lib64} "${ALLOCBENCH_RMM_INCLUDE}/../lib64")
  find_library(ALLOCBENCH_RMM_LOGGER_LIBRARY rapids_logger
               HINTS ${lib64} "${ALLOCBENCH_RMM_LOGGER_INCLUDE}/../lib64")
  foreach(part INCLUDE LIBRARY LOGGER_INCLUDE LOGGER_LIBRARY)
    if(NOT ALLOCBENCH_RMM_${part})
      message(STATUS "allocbench: building without RMM's pool: no ALLOCBENCH_RMM_${part} found")
      return()
    endif()
  endforeach()

  set(folders "${ALLOCBENCH_RMM_INCLUDE}" "${ALLOCBENCH_RMM_LOGGER_INCLUDE}")
  if(EXISTS "${ALLOCBENCH_RMM_INCLUDE}/rapids")
    list(PREPEND folders "${ALLOCBENCH_RMM_INCLUDE}/rapids")
  endif()
  set(definitions ALLOCBENCH_HAS_RMM LIBCUDACXX_ENABLE_EXPERIMENTAL_MEMORY_RESOURCE)
  allocbench_rmm_compiles(compiles "${source}" "${folders}" "${definitions}")
  if(NOT compiles)
    message(STATUS "allocbench: building without RMM's pool: it does not compile with "
                   "${ALLOCBENCH_RMM_INCLUDE}; see ${CMAKE_CURRENT_BINARY_DIR}/rmm_check.log")
    return()
  endif()
  message(STATUS "allocbench: using RMM from ${ALLOCBENCH_RMM_INCLUDE}")

  add_library(allocbench_rmm OBJECT EXCLUDE_FROM_ALL "${source}")
  set_target_properties(allocbench_rmm PROPERTIES POSITION_INDEPENDENT_CODE ON)
  target_include_directories(allocbench_rmm SYSTEM PRIVATE ${folders})
  target_compile_definitions(allocbench_rmm PRIVATE ${definitions})
  target_link_libraries(allocbench_rmm PRIVATE allocbench::fixtures)

  target_sources(${target} PRIVATE $<TARGET_OBJECTS:allocbench_rmm>)
  target_compile_definitions(${target} PRIVATE ALLOCBENCH_HAS_RMM)
  # A wheel's librmm cannot find its logger by itself, so the program has to load it.
  target_link_libraries(
    ${target} PRIVATE "${ALLOCBENCH_RMM_LIBRARY}" -Wl,--push-state,--no-as-needed
                      "${ALLOCBENCH_RMM_LOGGER_LIBRARY}" -Wl,--pop-state)
endfunction()
