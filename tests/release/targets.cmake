# The targets and options of release 0.1.0. The projects in tests/consumer link the installed ones.

foreach(target allocbench::tensor allocbench::fixtures allocbench::suite allocbench::main
               allocbench::cuda_headers allocbench::cuda_runtime bench_alloc)
  if(NOT TARGET ${target})
    message(SEND_ERROR "The released target ${target} is gone")
  endif()
endforeach()

foreach(option BUILD_FIXTURES BUILD_TESTS INSTALL FETCH USE_RMM)
  if(NOT DEFINED ALLOCBENCH_${option})
    message(SEND_ERROR "The released option ALLOCBENCH_${option} is gone")
  endif()
endforeach()
