// The linker's --wrap sends a program's own calls of cudaMalloc and cudaFree here, Thrust's among
// them. This file is compiled alone, so that a program linked without that flag leaves it out.

#include <cuda_runtime_api.h>

#include <allocbench/memory/watcher.hpp>

using allocbench::detail::memory_watcher;

// NOLINTBEGIN(bugprone-reserved-identifier,readability-identifier-naming): the linker's names.
extern "C" {

cudaError_t __real_cudaMalloc(void** pointer, std::size_t bytes);
cudaError_t __real_cudaFree(void* pointer);

cudaError_t __wrap_cudaMalloc(void** pointer, std::size_t bytes) {
  const cudaError_t status = __real_cudaMalloc(pointer, bytes);
  if (memory_watcher != nullptr && status == cudaSuccess)
    memory_watcher->allocated(*pointer, bytes);
  return status;
}

cudaError_t __wrap_cudaFree(void* pointer) {
  if (memory_watcher != nullptr) memory_watcher->freed(pointer);
  return __real_cudaFree(pointer);
}
}
// NOLINTEND(bugprone-reserved-identifier,readability-identifier-naming)
