#pragma once

#include <algorithm>
#include <cstddef>

#include <allocbench/cuda/stream.hpp>

namespace allocbench::detail {

inline constexpr unsigned block_threads = 256;

__device__ inline std::size_t thread_index() {
  return (std::size_t{blockIdx.x} * blockDim.x) + threadIdx.x;
}
__device__ inline std::size_t thread_count() { return std::size_t{gridDim.x} * blockDim.x; }

/// Launches a thread for each of `items`, as far as a grid allows: kernels loop over the rest.
template <class... Parameters, class... Arguments>
void launch(const char* name, void (*kernel)(Parameters...), std::size_t items, StreamRef stream,
            Arguments... arguments) {
  if (items == 0) return;
  const std::size_t blocks =
      std::min<std::size_t>((items + block_threads - 1) / block_threads, 1U << 30);
  const DeviceGuard guard{stream.device()};
  cudaLaunchConfig_t config{};
  config.gridDim = static_cast<unsigned>(blocks);
  config.blockDim = block_threads;
  config.stream = stream;
  check(cudaLaunchKernelEx(&config, kernel, arguments...), name);
}

}  // namespace allocbench::detail
