# What pip builds, through scikit-build-core, where there is a CUDA Toolkit.

find_package(Python 3.10 REQUIRED COMPONENTS Interpreter Development.Module)
find_package(nanobind CONFIG REQUIRED)
file(GLOB sources CONFIGURE_DEPENDS lib/python/native/*.cpp)
nanobind_add_module(_native NOMINSIZE NB_SUPPRESS_WARNINGS ${sources})
target_compile_options(nanobind-static PRIVATE -w)
target_link_libraries(_native PRIVATE allocbench::layout)
install(TARGETS _native LIBRARY DESTINATION allocbench)

nanobind_add_module(_sampler NOMINSIZE NB_SUPPRESS_WARNINGS lib/python/sampler/module.cpp)
target_include_directories(_sampler PRIVATE lib)
target_link_libraries(_sampler PRIVATE allocbench::timing)
target_link_options(_sampler PRIVATE LINKER:--exclude-libs,ALL)
install(TARGETS _sampler LIBRARY DESTINATION allocbench/timing)

# allocbench.torch compiles its allocator from these.
install(DIRECTORY include DESTINATION allocbench)
if(ALLOCBENCH_BUILD_FIXTURES)
  set_target_properties(bench_alloc PROPERTIES INSTALL_RPATH_USE_LINK_PATH ON)
  install(TARGETS bench_alloc RUNTIME DESTINATION "${SKBUILD_SCRIPTS_DIR}")
endif()
