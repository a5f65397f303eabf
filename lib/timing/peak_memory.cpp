#include "peak_memory.hpp"

#include <algorithm>
#include <cstdint>
#include <unordered_map>
#include <utility>

#include <allocbench/memory/watcher.hpp>

namespace allocbench::detail {
namespace {

/// This thread's watcher, for as long as it exists.
class BlockTally final : public MemoryWatcher {
 public:
  BlockTally() : outer_(std::exchange(memory_watcher, this)) {}
  ~BlockTally() { memory_watcher = outer_; }
  BlockTally(const BlockTally&) = delete;
  BlockTally& operator=(const BlockTally&) = delete;

  void allocated(const void* pointer, std::size_t bytes) override {
    if (blocks_.try_emplace(pointer, bytes).second) live_bytes_ += bytes;
    peak_bytes_ = std::max(peak_bytes_, live_bytes_);
  }

  void freed(const void* pointer) noexcept override {
    if (const auto block = blocks_.extract(pointer)) live_bytes_ -= block.mapped();
  }

  std::size_t peak_bytes() const noexcept { return peak_bytes_; }

 private:
  MemoryWatcher* outer_;
  std::unordered_map<const void*, std::size_t> blocks_;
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

std::size_t watched_peak_bytes(const std::function<void()>& work) {
  BlockTally tally;  // NOLINT(misc-const-correctness): it changes through `memory_watcher`.
  work();
  return tally.peak_bytes();
}

std::size_t operation_peak_bytes(Workload& workload, Device gpu) {
  if (workload.setup) workload.setup();
  synchronize(gpu);
  std::size_t watched = 0;
  const std::size_t stream_ordered = stream_ordered_peak_bytes(
      gpu, [&] { watched = watched_peak_bytes([&] { workload.run(1); }); });
  for (const StreamRef other : workload.other_streams) other.synchronize();
  synchronize(gpu);
  return watched + stream_ordered;
}

}  // namespace allocbench::detail
