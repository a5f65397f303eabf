# Programs for tests/python/binary/test_profile*.py to watch.

get_target_property(kind allocbench_profiler TYPE)
if(NOT kind STREQUAL "MODULE_LIBRARY")
  return()
endif()

# In a folder of its own, where no other program can take it for the driver.
add_library(fake_driver SHARED fake_driver.cpp)
target_include_directories(fake_driver SYSTEM
                           PUBLIC "$<TARGET_PROPERTY:allocbench_profiler,INCLUDE_DIRECTORIES>")
target_link_libraries(fake_driver PUBLIC Threads::Threads ${CMAKE_DL_LIBS})
set_target_properties(
  fake_driver PROPERTIES OUTPUT_NAME cuda SOVERSION 1
                         LIBRARY_OUTPUT_DIRECTORY "$<1:${PROJECT_BINARY_DIR}/bin/fake_driver>")

foreach(program on_fake_driver in_ranges)
  add_executable(${program} ${program}.cpp)
  target_link_libraries(${program} PRIVATE fake_driver)
  # An old-style run path outranks LD_LIBRARY_PATH, which may hold the real driver.
  target_link_options(${program} PRIVATE LINKER:--disable-new-dtags)
  target_compile_options(${program} PRIVATE -g1)
  add_dependencies(${program} allocbench_profiler)
endforeach()

add_library(on_runtime OBJECT on_runtime.cpp)
target_link_libraries(on_runtime PUBLIC allocbench::cuda_headers)
target_compile_options(on_runtime PRIVATE -g1)
add_executable(on_static_runtime)
target_link_libraries(on_static_runtime PRIVATE on_runtime CUDA::cudart_static)
add_executable(on_shared_runtime)
target_link_libraries(on_shared_runtime PRIVATE on_runtime CUDA::cudart)

add_executable(profile_programs EXCLUDE_FROM_ALL ../trials/profile/programs.cu)
target_link_libraries(profile_programs PRIVATE allocbench::tensor)
target_compile_options(profile_programs PRIVATE -Xcompiler=-g1)
