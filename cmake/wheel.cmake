# What pip builds, through scikit-build-core, where there is a CUDA Toolkit.

find_package(Python 3.10 REQUIRED COMPONENTS Interpreter Development.Module)
find_package(nanobind CONFIG REQUIRED)
file(GLOB sources CONFIGURE_DEPENDS lib/python/native/*.cpp)
nanobind_add_module(_native NOMINSIZE NB_SUPPRESS_WARNINGS ${sources})
target_compile_options(nanobind-static PRIVATE -w)
target_link_libraries(_native PRIVATE allocbench::layout)
install(TARGETS _native LIBRARY DESTINATION allocbench)

# The timer, and the parts of bench/ that need no Google Benchmark.
set(parts cpu_probe facts gpu_monitor host_link machine result surroundings turns)
list(TRANSFORM parts REPLACE ".+" "lib/bench/\\0.cpp")
nanobind_add_module(_sampler NOMINSIZE NB_SUPPRESS_WARNINGS lib/python/sampler/module.cpp)
allocbench_unite(_sampler sampler.cpp lib/timing/*.cpp ${parts})
allocbench_unite(_sampler sampler_kernels.cu lib/timing/*.cu)
target_include_directories(_sampler PRIVATE lib)
target_compile_definitions(_sampler PRIVATE ALLOCBENCH_VERSION="${PROJECT_VERSION}")
target_link_libraries(_sampler PRIVATE allocbench::tensor ${CMAKE_DL_LIBS})
install(TARGETS _sampler LIBRARY DESTINATION allocbench/timing)

# allocbench.torch compiles its allocator from these.
install(DIRECTORY include DESTINATION allocbench)
if(ALLOCBENCH_BUILD_FIXTURES)
  set_target_properties(bench_alloc PROPERTIES INSTALL_RPATH_USE_LINK_PATH ON)
  install(TARGETS bench_alloc RUNTIME DESTINATION "${SKBUILD_SCRIPTS_DIR}")
endif()
