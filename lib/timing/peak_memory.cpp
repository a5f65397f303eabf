#include "peak_memory.hpp"

#include <algorithm>
#include <cstdint>
#include <set>
#include <unordered_map>
#include <utility>

#include <allocbench/cuda/detail/driver.hpp>
#include <allocbench/memory/watcher.hpp>
#include <allocbench/system/scope_exit.hpp>

namespace allocbench::detail {
namespace {

/// CUDA numbers a process's allocations in order, whichever library or thread makes them.
using BufferId = unsigned long long;

/// Zero if the driver does not know the pointer.
BufferId buffer_id(const void* pointer) {
  static auto* const get_attribute = ALLOCBENCH_DRIVER_FUNCTION(cuPointerGetAttribute);
  BufferId id = 0;
  if (get_attribute != nullptr)
    get_attribute(&id, CU_POINTER_ATTRIBUTE_BUFFER_ID, reinterpret_cast<CUdeviceptr>(pointer));
  return id;
}

/// A small allocation, which marks a place in that order. Its id is zero on a GPU that is full.
class Marker {
 public:
  Marker() {
    if (cudaMalloc(&pointer_, 1) != cudaSuccess) cudaGetLastError();
  }
  ~Marker() {
    if (pointer_ != nullptr) warn_if_failed(cudaFree(pointer_), "cudaFree");
  }
  Marker(const Marker&) = delete;
  Marker& operator=(const Marker&) = delete;

  BufferId id() const { return buffer_id(pointer_); }

 private:
  void* pointer_ = nullptr;
};

class BlockTally final : public MemoryWatcher {
 public:
  /// Is this thread's watcher while `work` runs.
  void watch(const std::function<void()>& work) {
    const ScopeExit restore{
        [outer = std::exchange(memory_watcher, this)] { memory_watcher = outer; }};
    work();
  }

  void allocated(const void* pointer, std::size_t bytes) override {
    if (blocks_.try_emplace(pointer, bytes).second) live_bytes_ += bytes;
    peak_bytes_ = std::max(peak_bytes_, live_bytes_);
    ids_.insert(buffer_id(pointer));
  }

  void freed(const void* pointer) noexcept override {
    if (const auto block = blocks_.extract(pointer)) live_bytes_ -= block.mapped();
  }

  std::size_t peak_bytes() const noexcept { return peak_bytes_; }
  /// How many of the allocations between these two it has heard of.
  std::size_t heard_between(BufferId first, BufferId last) const {
    return static_cast<std::size_t>(std::distance(ids_.upper_bound(first), ids_.lower_bound(last)));
  }

 private:
  std::unordered_map<const void*, std::size_t> blocks_;
  std::set<BufferId> ids_;
  std::size_t live_bytes_ = 0;
  std::size_t peak_bytes_ = 0;
};

/// How far `work` raises the use of the pool behind cudaMallocAsync, which keeps its own peak.
std::size_t stream_ordered_peak_bytes(Device gpu, const std::function<void()>& work) {
  if (gpu.attribute(cudaDevAttrMemoryPoolsSupported) == 0) {
    work();
    return 0;
  }
  cudaMemPool_t pool = nullptr;
  check(cudaDeviceGetMemPool(&pool, gpu.index()), "cudaDeviceGetMemPool");
  const auto read = [pool](cudaMemPoolAttr attribute) {
    std::uint64_t bytes = 0;
    check(cudaMemPoolGetAttribute(pool, attribute, &bytes), "cudaMemPoolGetAttribute");
    return bytes;
  };
  std::uint64_t zero = 0;
  check(cudaMemPoolSetAttribute(pool, cudaMemPoolAttrUsedMemHigh, &zero),
        "cudaMemPoolSetAttribute");
  const std::uint64_t before = read(cudaMemPoolAttrUsedMemCurrent);
  work();
  return std::max(read(cudaMemPoolAttrUsedMemHigh), before) - before;
}

}  // namespace

PeakMemory watched_peak(const std::function<void()>& work) {
  const Marker before;
  BlockTally tally;
  tally.watch(work);
  const Marker after;
  const BufferId first = before.id();
  const BufferId last = after.id();
  const bool is_whole =
      first != 0 && last > first && tally.heard_between(first, last) == last - first - 1;
  return {tally.peak_bytes(), is_whole};
}

PeakMemory device_peak(Device gpu, const std::function<void()>& work) {
  const DeviceGuard guard{gpu};
  PeakMemory peak;
  const std::size_t stream_ordered =
      stream_ordered_peak_bytes(gpu, [&] { peak = watched_peak(work); });
  peak.bytes += stream_ordered;
  return peak;
}

}  // namespace allocbench::detail
