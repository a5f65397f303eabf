#pragma once

#include <cstddef>
#include <functional>

#include <allocbench/timing/workload.hpp>

namespace allocbench::detail {

/// The most that `work` holds at once, of the blocks that this thread's MemoryWatcher hears of.
std::size_t watched_peak_bytes(const std::function<void()>& work);

/// Runs the operation once, untimed. Returns the most device memory that it held at once, beyond
/// what was held before: in tensors, from cudaMalloc, and from cudaMallocAsync's current pool.
std::size_t operation_peak_bytes(Workload& workload, Device gpu);

}  // namespace allocbench::detail
