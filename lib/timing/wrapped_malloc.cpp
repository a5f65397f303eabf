// The linker's --wrap sends a program's own allocations and frees here, Thrust's among them.
// lib/CMakeLists.txt lists the calls. This file is compiled alone, so that a program linked without
// those flags leaves it out.

#include <cuda_runtime_api.h>

#include <allocbench/memory/watcher.hpp>

namespace {

using allocbench::detail::memory_watcher;
using std::size_t;

/// A block is told of as empty if it is not the GPU's memory, or if the current pool's own peak
/// counts it. It is then still known not to be some library's.
constexpr size_t uncounted = 0;

cudaError_t made(cudaError_t status, void* const* pointer, size_t bytes) {
  if (memory_watcher != nullptr && status == cudaSuccess)
    memory_watcher->allocated(*pointer, bytes);
  return status;
}

void* freeing(void* pointer) {
  if (memory_watcher != nullptr) memory_watcher->freed(pointer);
  return pointer;
}

size_t counted_from(cudaMemPool_t pool, size_t bytes) {
  int gpu = 0;
  cudaMemPool_t current = nullptr;
  if (memory_watcher != nullptr && cudaGetDevice(&gpu) == cudaSuccess)
    cudaDeviceGetMemPool(&current, gpu);
  return pool == current ? uncounted : bytes;
}

}  // namespace

// NOLINTBEGIN(bugprone-reserved-identifier,readability-identifier-naming): the linker's names.

/// Declares the runtime's function, and opens the definition of ours.
#define WRAP(name, ...)                              \
  extern "C" cudaError_t __real_##name(__VA_ARGS__); \
  extern "C" cudaError_t __wrap_##name(__VA_ARGS__)

WRAP(cudaMalloc, void** pointer, size_t bytes) {
  return made(__real_cudaMalloc(pointer, bytes), pointer, bytes);
}
WRAP(cudaFree, void* pointer) { return __real_cudaFree(freeing(pointer)); }
WRAP(cudaHostAlloc, void** pointer, size_t bytes, unsigned flags) {
  return made(__real_cudaHostAlloc(pointer, bytes, flags), pointer, uncounted);
}
WRAP(cudaMallocHost, void** pointer, size_t bytes) {
  return made(__real_cudaMallocHost(pointer, bytes), pointer, uncounted);
}
WRAP(cudaHostRegister, void* pointer, size_t bytes, unsigned flags) {
  return made(__real_cudaHostRegister(pointer, bytes, flags), &pointer, uncounted);
}

/// These have other names in code that is compiled for per-thread default streams.
#define WRAP_STREAM_ORDERED(suffix)                                                            \
  WRAP(cudaMallocAsync##suffix, void** pointer, size_t bytes, cudaStream_t stream) {           \
    return made(__real_cudaMallocAsync##suffix(pointer, bytes, stream), pointer, uncounted);   \
  }                                                                                            \
  WRAP(cudaMallocFromPoolAsync##suffix, void** pointer, size_t bytes, cudaMemPool_t pool,      \
       cudaStream_t stream) {                                                                  \
    return made(__real_cudaMallocFromPoolAsync##suffix(pointer, bytes, pool, stream), pointer, \
                counted_from(pool, bytes));                                                    \
  }                                                                                            \
  WRAP(cudaFreeAsync##suffix, void* pointer, cudaStream_t stream) {                            \
    return __real_cudaFreeAsync##suffix(freeing(pointer), stream);                             \
  }

WRAP_STREAM_ORDERED()
WRAP_STREAM_ORDERED(_ptsz)

// NOLINTEND(bugprone-reserved-identifier,readability-identifier-naming)
