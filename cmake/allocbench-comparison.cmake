# allocbench_add_comparison(<name> <baseline> <contender> [<flag>...])
#
# Adds a CTest test that runs `allocbench compare` with no other test beside it, and fails unless
# that exits 0. A side is an executable target that is already defined, a generator expression, or a
# path, which may be relative to the current source folder.
function(allocbench_add_comparison name baseline contender)
  foreach(side baseline contender)
    if("${${side}}" STREQUAL "")
      message(FATAL_ERROR "allocbench_add_comparison(${name}): the ${side} is empty")
    elseif(TARGET "${${side}}")
      set(${side} "$<TARGET_FILE:${${side}}>")
    elseif(NOT "${${side}}" MATCHES "^\\$<")
      cmake_path(ABSOLUTE_PATH ${side})
    endif()
  endforeach()
  get_property(command GLOBAL PROPERTY allocbench_command)
  add_test(NAME "${name}" COMMAND "${command}" compare "${baseline}" "${contender}" ${ARGN})
  set_tests_properties("${name}" PROPERTIES RUN_SERIAL ON LABELS allocbench)
endfunction()
