// The pool as PyTorch's CUDA allocator. PyTorch's C++ changes with each release, so build.py
// compiles this against the one in use.

#include <cstdint>
#include <mutex>
#include <set>
#include <string>
#include <vector>

#include <c10/core/DeviceGuard.h>
#include <c10/core/impl/GPUTrace.h>
#include <c10/cuda/CUDACachingAllocator.h>

#include "figures.hpp"
#include "torch_pools.hpp"

namespace allocbench::pytorch {
namespace {

namespace caching = c10::cuda::CUDACachingAllocator;
using c10::DeviceIndex;
using c10::MempoolId_t;

TorchStream describe(c10::cuda::CUDAStream stream) {
  // An external stream's id is its handle.
  const auto address = reinterpret_cast<std::intptr_t>(stream.stream());
  return {stream.device_index(), stream.stream(), address == 0 || stream.id() != address};
}

[[noreturn]] void refuse(const char* feature) {
  C10_THROW_ERROR(NotImplementedError, c10::str(feature,
                                                " does not work with allocbench's pool: leave out "
                                                "allocbench.torch.use_pool() to use it"));
}

class PoolAllocator final : public caching::CUDAAllocator {
 public:
  explicit PoolAllocator(const PoolOptions& options) : pools_(options) {}

  std::string name() override { return "allocbench"; }
  bool initialized() override { return !gpus_.empty(); }
  void init(int devices) override {
    if (gpus_.empty()) gpus_.resize(static_cast<std::size_t>(devices));
  }

  c10::DataPtr allocate(std::size_t bytes) override {
    const c10::cuda::CUDAStream stream = c10::cuda::getCurrentCUDAStream();
    void* pointer = allocate_on(describe(stream), bytes);
    return {pointer, pointer, &destroy, stream.device()};
  }
  void* raw_alloc(std::size_t bytes) override { return allocate(bytes).release_context(); }
  void* raw_alloc_with_stream(std::size_t bytes, cudaStream_t stream) override {
    const TorchStream current = describe(c10::cuda::getCurrentCUDAStream());
    return allocate_on({current.device, stream, stream == current.handle && current.is_own}, bytes);
  }

  c10::DeleterFnPtr raw_deleter() const override { return &destroy; }
  void raw_delete(void* pointer) override {
    if (pointer == nullptr) return;
    const auto [device, bytes] = pools_.deallocate(pointer);
    count(pointer, device, bytes, /*is_allocation=*/false);
  }

  using CUDAAllocator::recordStream;
  void recordStream(const c10::DataPtr& block, c10::cuda::CUDAStream stream) override {
    // Memory from elsewhere, as through DLPack, is its owner's concern.
    if (block.get() != nullptr && block.get_deleter() == &destroy)
      pools_.record_stream(block.get(), describe(stream));
  }

  void emptyCache(MempoolId_t /*only*/) override {
    for (DeviceIndex device = 0; device < static_cast<DeviceIndex>(gpus_.size()); ++device) {
      if (Pool* pool = pools_.existing_pool(device)) {
        getDeviceStats(device);
        pool->trim();
        getDeviceStats(device);
      }
    }
  }

  /// cuDNN's search sizes its workspace by this. The pool can join all that is free.
  void cacheInfo(DeviceIndex device, std::size_t* largest) override {
    const PoolStats stats = limited_pool(device).stats();
    const MemoryInfo card = memory_info(Device::cuda(device));
    const std::size_t reach = std::min(stats.reserved_bytes + card.free_bytes, limit_of(device));
    *largest = std::max(*largest, reach - std::min(reach, stats.live_bytes));
  }

  double getMemoryFraction(DeviceIndex device) override {
    const Lock lock{mutex_};
    return gpu(device).fraction;
  }
  void setMemoryFraction(double fraction, DeviceIndex device) override {
    TORCH_CHECK(0 <= fraction && fraction <= 1, "invalid fraction ", fraction, ": use 0 to 1");
    {
      const Lock lock{mutex_};
      gpu(device).fraction = fraction;
    }
    pools_.pool(device).set_limit(limit_of(device));
  }

  caching::DeviceStats getDeviceStats(DeviceIndex device) override {
    Pool* pool = pools_.existing_pool(device);
    const Lock lock{mutex_};
    if (pool != nullptr) gpu(device).figures.follow(pool->stats());
    return gpu(device).figures.stats();
  }
  void resetAccumulatedStats(DeviceIndex device) override {
    getDeviceStats(device);
    const Lock lock{mutex_};
    gpu(device).figures.reset_totals();
  }
  void resetPeakStats(DeviceIndex device) override {
    if (Pool* pool = pools_.existing_pool(device)) pool->reset_peaks();
    getDeviceStats(device);
    const Lock lock{mutex_};
    gpu(device).figures.reset_peaks();
  }

  void attachOutOfMemoryObserver(caching::OutOfMemoryObserver observer) override {
    const Lock lock{mutex_};
    observers_.push_back(std::move(observer));
  }

  // The pool itself keeps a graph's memory until CUDA has destroyed the graph.
  void beginAllocateToPool(DeviceIndex device, MempoolId_t graphs,
                           std::function<bool(cudaStream_t)> /*filter*/) override {
    pools_.begin_capture(describe(c10::cuda::getCurrentCUDAStream(device)), graphs);
    std::unique_lock<std::mutex> lock{mutex_};
    const bool is_shared = graph_pools_.count(graphs) != 0;
    graph_pools_.insert(graphs);
    lock.unlock();
    if (is_shared) {
      TORCH_WARN_ONCE(
          "With allocbench's pool, CUDA graphs that are given one memory pool do not share memory: "
          "their results are the same, but each keeps its own");
    }
  }
  void endAllocateToPool(DeviceIndex device, MempoolId_t graphs) override {
    pools_.end_capture(device, graphs);
  }
  void releasePool(DeviceIndex /*device*/, MempoolId_t graphs) override {
    const Lock lock{mutex_};
    if (const auto one = graph_pools_.find(graphs); one != graph_pools_.end())
      graph_pools_.erase(one);
  }

  cudaError_t memcpyAsync(void* to, int to_device, const void* from, int from_device,
                          std::size_t bytes, cudaStream_t stream, bool /*p2p*/) override {
    return to_device == from_device
               ? cudaMemcpyAsync(to, from, bytes, cudaMemcpyDeviceToDevice, stream)
               : cudaMemcpyPeerAsync(to, to_device, from, from_device, bytes, stream);
  }
  void copy_data(void* to, const void* from, std::size_t bytes) const override {
    C10_CUDA_CHECK(cudaMemcpy(to, from, bytes, cudaMemcpyDeviceToDevice));
  }

  bool isEnabled() const override { return true; }
  void enable(bool caches) override {
    if (!caches) refuse("Turning the cache off");
  }
  bool isHistoryEnabled() override { return false; }
  void recordHistory(bool enabled, caching::CreateContextFn, std::size_t, caching::RecordContext,
                     bool, const std::vector<std::string>&) override {
    if (enabled) refuse("Recording the memory history");
  }
  caching::SnapshotInfo snapshot(MempoolId_t, bool) override { refuse("A memory snapshot"); }
  void attachAllocatorTraceTracker(caching::AllocatorTraceTracker) override {
    refuse("Tracking the allocator's segments");
  }
  /// An override only in releases after 2.11.
  void attachOomRejectionObserver(
      std::function<
          void(std::int64_t, std::size_t, std::size_t,
               std::size_t)> /*observer*/) {  // NOLINT(performance-unnecessary-value-param)
    refuse("Observing rejected allocations");
  }
  std::vector<caching::StreamSegmentSize> getExpandableSegmentSizes(DeviceIndex) override {
    refuse("Listing expandable segments");
  }
  void enablePeerAccess(DeviceIndex, DeviceIndex) override {
    refuse("Direct access from one GPU to another");
  }
  void createOrIncrefPool(DeviceIndex, MempoolId_t, std::shared_ptr<CUDAAllocator>) override {
    refuse("torch.cuda.MemPool");
  }
  void* getBaseAllocation(void*, std::size_t*) override { refuse(sharing); }
  caching::ShareableHandle shareIpcHandle(void*) override { refuse(sharing); }
  std::shared_ptr<void> getIpcDevPtr(std::string) override { refuse(sharing); }
  bool checkPoolLiveAllocations(DeviceIndex, MempoolId_t,
                                const std::unordered_set<void*>&) override {
    refuse(graph_trees);
  }
  std::shared_ptr<caching::AllocatorState> getCheckpointState(DeviceIndex, MempoolId_t) override {
    refuse(graph_trees);
  }
  caching::CheckpointDelta setCheckpointPoolState(
      DeviceIndex, std::shared_ptr<caching::AllocatorState>) override {
    refuse(graph_trees);
  }

 private:
  using Lock = std::lock_guard<std::mutex>;

  struct Gpu {
    Figures figures;
    double fraction = caching::CUDAAllocatorConfig::per_process_memory_fraction();
    bool has_limit = false;  ///< Whether the pool has been told of the first fraction.
  };

  static constexpr const char* sharing = "Sharing a CUDA tensor between processes";
  static constexpr const char* graph_trees = "torch.compile with CUDA graphs (reduce-overhead)";

  static void destroy(void* pointer) { caching::get()->raw_delete(pointer); }

  Gpu& gpu(int device) {
    TORCH_CHECK(0 <= device && device < static_cast<int>(gpus_.size()), "invalid device ", device,
                ", or CUDA has not been initialised");
    return gpus_[static_cast<std::size_t>(device)];
  }

  std::size_t limit_of(DeviceIndex device) {
    const auto total = static_cast<double>(memory_info(Device::cuda(device)).total_bytes);
    return static_cast<std::size_t>(getMemoryFraction(device) * total);
  }

  Pool& limited_pool(DeviceIndex device) {
    const detail::RelaxedCapture relaxed;
    Pool& pool = pools_.pool(device);
    pool.set_limit(limit_of(device));
    const Lock lock{mutex_};
    gpu(device).has_limit = true;
    return pool;
  }

  void* allocate_on(TorchStream stream, std::size_t bytes) {
    if (bytes == 0) return nullptr;
    const auto device = static_cast<DeviceIndex>(stream.device);
    if (std::unique_lock<std::mutex> lock{mutex_}; !gpu(device).has_limit) {
      lock.unlock();
      limited_pool(device);
    }
    try {
      void* pointer = pools_.allocate(stream, bytes);
      count(pointer, device, bytes, /*is_allocation=*/true);
      return pointer;
    } catch (const OutOfMemory& error) {
      report_failure(device, bytes);
      // Other libraries recognise the failure by these first words.
      C10_THROW_ERROR(OutOfMemoryError,
                      c10::str("CUDA out of memory. allocbench's ", error.what()));
    }
  }

  /// Keeps the figures, and tells PyTorch's profiler and its stream sanitizer.
  void count(void* pointer, int device, std::size_t bytes, bool is_allocation) {
    std::unique_lock<std::mutex> lock{mutex_};
    Figures& figures = gpu(device).figures;
    figures.count_block(bytes, is_allocation);
    const std::size_t allocated = figures.allocated_bytes();
    lock.unlock();
    if (c10::memoryProfilingEnabled()) {
      const auto size = static_cast<std::int64_t>(detail::round_up(bytes, TorchPools::granule));
      c10::reportMemoryUsageToProfiler(pointer, is_allocation ? size : -size, allocated,
                                       pools_.pool(device).reserved_bytes(),
                                       {c10::kCUDA, static_cast<DeviceIndex>(device)});
    }
    if (const auto* python = c10::impl::GPUTrace::get_trace()) {
      const auto address = reinterpret_cast<std::uintptr_t>(pointer);
      is_allocation ? (*python)->trace_gpu_memory_allocation(c10::kCUDA, address)
                    : (*python)->trace_gpu_memory_deallocation(c10::kCUDA, address);
    }
  }

  void report_failure(DeviceIndex device, std::size_t bytes) {
    std::unique_lock<std::mutex> lock{mutex_};
    gpu(device).figures.count_failure();
    const std::vector<caching::OutOfMemoryObserver> observers = observers_;
    lock.unlock();
    const PoolStats stats = pools_.pool(device).stats();
    c10::reportOutOfMemoryToProfiler(static_cast<std::int64_t>(bytes), stats.live_bytes,
                                     stats.reserved_bytes, {c10::kCUDA, device});
    for (const auto& observer : observers)
      observer(device, bytes, limit_of(device), memory_info(Device::cuda(device)).free_bytes);
  }

  TorchPools pools_;
  std::mutex mutex_;
  std::vector<Gpu> gpus_;
  std::multiset<MempoolId_t> graph_pools_;
  std::vector<caching::OutOfMemoryObserver> observers_;
};

}  // namespace
}  // namespace allocbench::pytorch

/// False if PyTorch's allocator has started, and so must stay.
extern "C" [[gnu::visibility("default")]] bool allocbench_use_pool(bool compact) {
  namespace caching = c10::cuda::CUDACachingAllocator;
  if (caching::get()->initialized()) return false;
  allocbench::PoolOptions options;
  options.compact = compact;
  // Never destroyed: tensors outlive every static object.
  auto* allocator = new allocbench::pytorch::PoolAllocator{options};
  caching::allocator.store(allocator);
  c10::SetAllocator(c10::kCUDA, allocator);
  return true;
}
