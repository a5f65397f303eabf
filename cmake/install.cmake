# Install rules. Every path is relative to the prefix, so that the prefix can be moved.

include(CMakePackageConfigHelpers)
include(GNUInstallDirs)

set(staging "${PROJECT_BINARY_DIR}/installed")
set(config_folder "${CMAKE_INSTALL_LIBDIR}/cmake/allocbench")

install(DIRECTORY include/ TYPE INCLUDE)
# Each part is exported apart, so that a project needs only the dependencies of what it uses.
foreach(part trace tensor)
  if(TARGET allocbench_${part})
    install(TARGETS allocbench_${part} EXPORT allocbench-${part}
            INCLUDES DESTINATION "${CMAKE_INSTALL_INCLUDEDIR}")
    install(EXPORT allocbench-${part} NAMESPACE allocbench:: DESTINATION "${config_folder}")
  endif()
endforeach()

set(libraries_are_shared OFF)
if(ALLOCBENCH_BUILD_FIXTURES)
  set(libraries allocbench_layout allocbench_timing allocbench_fixtures allocbench_suite allocbench_main)
  set_target_properties(${libraries} bench_alloc PROPERTIES INSTALL_RPATH_USE_LINK_PATH ON)
  if(BUILD_SHARED_LIBS)
    set(libraries_are_shared ON)
    file(RELATIVE_PATH bin_to_lib "${CMAKE_INSTALL_FULL_BINDIR}" "${CMAKE_INSTALL_FULL_LIBDIR}")
    set_property(TARGET bench_alloc APPEND PROPERTY INSTALL_RPATH "$ORIGIN/${bin_to_lib}")
    set_property(TARGET ${libraries} APPEND PROPERTY INSTALL_RPATH "$ORIGIN")
  endif()
  install(TARGETS bench_alloc)
  install(TARGETS ${libraries} EXPORT allocbench-fixtures)
  install(EXPORT allocbench-fixtures NAMESPACE allocbench:: DESTINATION "${config_folder}")
endif()

file(RELATIVE_PATH config_to_bin "${CMAKE_INSTALL_FULL_LIBDIR}/cmake/allocbench"
     "${CMAKE_INSTALL_FULL_BINDIR}")
configure_file(cmake/templates/allocbench-config.cmake.in "${staging}/allocbench-config.cmake" @ONLY)
write_basic_package_version_file("${staging}/allocbench-config-version.cmake"
                                 COMPATIBILITY SameMinorVersion)
install(FILES "${staging}/allocbench-config.cmake" "${staging}/allocbench-config-version.cmake"
              cmake/allocbench-comparison.cmake cmake/allocbench-cuda.cmake
        DESTINATION "${config_folder}")

install(DIRECTORY lib/python/allocbench DESTINATION "${CMAKE_INSTALL_DATADIR}/allocbench/python"
        PATTERN __pycache__ EXCLUDE)
file(RELATIVE_PATH bin_to_data "${CMAKE_INSTALL_FULL_BINDIR}" "${CMAKE_INSTALL_FULL_DATADIR}")
allocbench_write_launcher("${staging}/allocbench" "${bin_to_data}/allocbench/python" "")
install(PROGRAMS "${staging}/allocbench" TYPE BIN)

install(DIRECTORY docs DESTINATION "${CMAKE_INSTALL_DATAROOTDIR}/doc/allocbench")
install(FILES README.md CHANGELOG.md DESTINATION "${CMAKE_INSTALL_DATAROOTDIR}/doc/allocbench" OPTIONAL)
