# Imported targets for the CUDA Toolkit, shared by the build and the installed package:
#
#   allocbench::cuda_headers   the runtime's and CCCL's headers, with no library
#   allocbench::cuda_runtime   those and the runtime
#
# Needs the CUDAToolkit and Threads packages.

function(allocbench_import_cuda libraries_are_shared)
  if(TARGET allocbench::cuda_runtime)
    return()
  endif()

  # CUDA 13 moved CCCL to a folder of its own. CCCL::CCCL would name it too, but it defines macros
  # and takes the place of a CCCL that the host project finds later.
  set(folders ${CUDAToolkit_INCLUDE_DIRS})
  foreach(folder IN LISTS CUDAToolkit_INCLUDE_DIRS)
    if(EXISTS "${folder}/cccl/cub")
      list(APPEND folders "${folder}/cccl")
    endif()
  endforeach()
  add_library(allocbench::cuda_headers INTERFACE IMPORTED)
  target_include_directories(allocbench::cuda_headers INTERFACE ${folders})
  target_link_libraries(allocbench::cuda_headers INTERFACE Threads::Threads rt)

  # A static runtime in each shared library would give each its own error state.
  string(TOLOWER "${CMAKE_CUDA_RUNTIME_LIBRARY}" requested)
  if(libraries_are_shared OR requested STREQUAL "shared")
    set(runtime CUDA::cudart)
  else()
    set(runtime CUDA::cudart_static)
  endif()
  add_library(allocbench::cuda_runtime INTERFACE IMPORTED)
  target_link_libraries(allocbench::cuda_runtime INTERFACE allocbench::cuda_headers ${runtime})
endfunction()
