#pragma once

#include <cstddef>
#include <functional>

#include <allocbench/cuda/device.hpp>

namespace allocbench::detail {

struct PeakMemory {
  std::size_t bytes = 0;
  /// False if CUDA also made allocations whose sizes we did not hear, as for a shared library.
  bool is_whole = true;
};

/// The most that `work` holds at once, of the blocks that this thread's MemoryWatcher hears of.
PeakMemory watched_peak(const std::function<void()>& work);

/// The most device memory that `work` holds at once, beyond what was held before: in tensors, from
/// the calls that the linker wraps, and from cudaMallocAsync's current pool.
PeakMemory device_peak(Device gpu, const std::function<void()>& work);

}  // namespace allocbench::detail
