#pragma once

#include <cstddef>
#include <functional>

#include <allocbench/timing/workload.hpp>

namespace allocbench::detail {

struct PeakMemory {
  std::size_t bytes = 0;
  /// False if CUDA also made allocations whose sizes we did not hear, as for a shared library.
  bool is_whole = true;
};

/// The most that `work` holds at once, of the blocks that this thread's MemoryWatcher hears of.
PeakMemory watched_peak(const std::function<void()>& work);

/// Runs the operation once, untimed. Returns the most device memory that it held at once, beyond
/// what was held before: in tensors, from the calls that the linker wraps, and from
/// cudaMallocAsync's current pool.
PeakMemory operation_peak(Workload& workload, Device gpu);

}  // namespace allocbench::detail
