// The pool as PyTorch's CUDA allocator. PyTorch's C++ changes with each release, so build.py
// compiles this against the one in use.
//
// It stands in front of PyTorch's own allocator, and passes on to it each request whose placement
// is part of PyTorch's contract: those of graph captures and of a MemPool, all while the memory
// history is recorded, the cache is off or NCCL registers every segment, and whatever the pool
// cannot serve. So the pool never sees one of PyTorch's captures, and running out raises PyTorch's
// own error.

#include <algorithm>
#include <atomic>
#include <cstdint>
#include <cstdlib>
#include <deque>
#include <functional>
#include <mutex>
#include <string>
#include <string_view>
#include <vector>

#include <c10/core/impl/GPUTrace.h>
#include <c10/cuda/CUDAAllocatorConfig.h>
#include <torch/headeronly/version.h>

#include "figures.hpp"
#include "torch_pools.hpp"
#include "wrapper.hpp"

namespace allocbench::pytorch {
namespace {

using c10::DeviceIndex;
using c10::MempoolId_t;
using Filter = std::function<bool(cudaStream_t)>;

TorchStream describe(c10::cuda::CUDAStream stream) {
  // An external stream's id is its handle.
  const auto address = reinterpret_cast<std::intptr_t>(stream.stream());
  return {stream.device_index(), stream.stream(), address == 0 || stream.id() != address};
}

/// The handle of a block in a segment from cudaMalloc. PyTorch reads CUDA's own form too.
caching::ShareableHandle ipc_handle_of(void* pointer, Device device) {
  static const auto address_range = ALLOCBENCH_DRIVER_FUNCTION(cuMemGetAddressRange);
  const detail::PoolCalls calls{device};
  check(cudaFree(nullptr), "cudaFree");  // Gives a context to a new thread, such as a Queue's.
  const auto address = reinterpret_cast<CUdeviceptr>(pointer);
  CUdeviceptr base = 0;
  check(detail::as_runtime_error(address_range(&base, nullptr, address)), "cuMemGetAddressRange");
  cudaIpcMemHandle_t handle{};
  check(cudaIpcGetMemHandle(&handle, reinterpret_cast<void*>(base)), "cudaIpcGetMemHandle");
  return {static_cast<std::ptrdiff_t>(address - base), {handle.reserved, sizeof handle.reserved}};
}

/// Whether PyTorch will register with NCCL each segment of a snapshot, and each that it hears of.
bool nccl_registers_all() {
  const char* value = std::getenv("TORCH_NCCL_USE_TENSOR_REGISTER_ALLOCATOR_HOOK");
  if (value == nullptr) value = std::getenv("NCCL_USE_TENSOR_REGISTER_ALLOCATOR_HOOK");
  // PyTorch takes 1, y, yes, t and true, in any letter case.
  return value != nullptr && std::string_view{"1yYtT"}.find(*value) != std::string_view::npos;
}

class PoolAllocator final : public Wrapper {
 public:
  explicit PoolAllocator(const PoolOptions& options) : pools_(options) { instance = this; }

  std::string name() override { return "allocbench"; }
  void init(int devices) override {
    native->init(devices);
    is_all_registered_ = nccl_registers_all();
    const Lock lock{mutex_};
    gpus_.resize(std::max(gpus_.size(), static_cast<std::size_t>(devices)));
  }

  // Allocating and freeing.

  c10::DataPtr allocate(std::size_t bytes) override {
    const c10::cuda::CUDAStream stream = c10::cuda::getCurrentCUDAStream();
    if (void* pointer = from_pool(describe(stream), bytes); pointer != nullptr || bytes == 0)
      return {pointer, pointer, &destroy, stream.device()};
    return adopt(from_native(stream.device_index(), [&, this] { return native->allocate(bytes); }));
  }
  void* raw_alloc(std::size_t bytes) override {
    return raw_alloc_with_stream(bytes, c10::cuda::getCurrentCUDAStream());
  }
  void* raw_alloc_with_stream(std::size_t bytes, cudaStream_t stream) override {
    const TorchStream current = describe(c10::cuda::getCurrentCUDAStream());
    if (void* pointer =
            from_pool({current.device, stream, stream == current.handle && current.is_own}, bytes))
      return pointer;
    return from_native(current.device,
                       [&, this] { return native->raw_alloc_with_stream(bytes, stream); });
  }

  c10::DeleterFnPtr raw_deleter() const override {
    return is_caching() ? &destroy : uncached_deleter_;
  }
  void raw_delete(void* pointer) override {
    free(pointer, [&, this] { native->raw_delete(pointer); });
  }

  using CUDAAllocator::recordStream;
  void recordStream(const c10::DataPtr& block, c10::cuda::CUDAStream stream) override {
    if (block.get_deleter() != &destroy) return native->recordStream(block, stream);
    if (pools_.record_stream(block.get(), describe(stream))) return;
    c10::DataPtr as_native{block.get(), block.get(), native_deleter_, block.device()};
    const detail::ScopeExit disown{[&] { as_native.release_context(); }};
    native->recordStream(as_native, stream);
  }

  void emptyCache(MempoolId_t only) override {
    for (int device = 0; device < gpu_count(); ++device) {
      follow(device);
      Pool* pool = pools_.existing_pool(device);
      if (pool != nullptr && only == MempoolId_t{}) pool->trim();
    }
    native->emptyCache(only);
    for (int device = 0; device < gpu_count(); ++device) follow(device);
  }

  // Private pools.

  void beginAllocateToPool(DeviceIndex device, MempoolId_t pool, Filter filter) override {
    native->beginAllocateToPool(device, pool, filter);
    const Lock lock{mutex_};
    gpu(device).private_pools.emplace_back(pool, std::move(filter));
  }
  void endAllocateToPool(DeviceIndex device, MempoolId_t pool) override {
    native->endAllocateToPool(device, pool);
    const Lock lock{mutex_};
    auto& open = gpu(device).private_pools;
    const auto found = std::ranges::find(open, pool, &PrivatePool::first);
    if (found != open.end()) open.erase(found);
  }
  caching::CheckpointDelta setCheckpointPoolState(
      DeviceIndex device, std::shared_ptr<caching::AllocatorState> state) override {
    caching::CheckpointDelta delta = native->setCheckpointPoolState(device, std::move(state));
    for (c10::DataPtr& block : delta.dataptrs_allocd) block = adopt(std::move(block));
    follow(device);
    return delta;
  }

  // Limits and figures.

  /// cuDNN's search sizes its workspace by this. The pool can join all that is free.
  void cacheInfo(DeviceIndex device, std::size_t* largest) override {
    native->cacheInfo(device, largest);
    Pool* pool = pools_.existing_pool(device);
    if (pool == nullptr) return;
    const PoolStats stats = pool->stats();
    const std::size_t reach =
        std::min(stats.reserved_bytes + memory_info(pool->device()).free_bytes, limit_of(device));
    *largest = std::max(*largest, reach - std::min(reach, stats.live_bytes));
  }

  double getMemoryFraction(DeviceIndex device) override { return gpu(device).fraction; }
  void setMemoryFraction(double fraction, DeviceIndex device) override {
    native->setMemoryFraction(fraction, device);
    gpu(device).fraction = fraction;
    share_limit(device);
  }

  caching::DeviceStats getDeviceStats(DeviceIndex device) override {
    follow(device);
    const Lock lock{mutex_};
    return gpu(device).figures.stats();
  }
  void resetAccumulatedStats(DeviceIndex device) override {
    native->resetAccumulatedStats(device);
    follow(device);
    const Lock lock{mutex_};
    gpu(device).figures.reset_totals();
  }
  void resetPeakStats(DeviceIndex device) override {
    native->resetPeakStats(device);
    // A compact pool grows freely up to its live peak.
    if (Pool* pool = pools_.existing_pool(device)) pool->reset_peaks();
    follow(device);
    const Lock lock{mutex_};
    gpu(device).figures.reset_peaks();
  }
  /// Zero for a GPU that PyTorch has not started.
  static std::int64_t take_recent_peak(int device) {
    const Lock lock{instance->mutex_};
    const bool is_known = 0 <= device && device < instance->gpu_count();
    return is_known ? instance->gpu(device).figures.take_recent_peak() : 0;
  }

#if TORCH_VERSION_MAJOR == 2 && TORCH_VERSION_MINOR == 10
  caching::SnapshotInfo snapshot(MempoolId_t only) override {
    return with_pools(native->snapshot(only), only);
  }
#else
  caching::SnapshotInfo snapshot(MempoolId_t only, bool with_traces) override {
    return with_pools(native->snapshot(only, with_traces), only);
  }
#endif

  void attachAllocatorTraceTracker(caching::AllocatorTraceTracker tracker) override {
    if (nccl_registers_all() && !is_all_registered_.exchange(true)) {
      TORCH_WARN(
          "NCCL's allocator hook was turned on after CUDA started. Earlier tensors are in "
          "allocbench's pool, where NCCL and snapshots cannot see them: set its variable first");
    }
    native->attachAllocatorTraceTracker(std::move(tracker));
  }
  void attachOutOfMemoryObserver(caching::OutOfMemoryObserver observer) override {
    native->attachOutOfMemoryObserver([observer = std::move(observer)](auto... figures) {
      if (!may_recover) observer(figures...);
    });
  }

  // Other GPUs and processes.

  cudaError_t memcpyAsync(void* to, int to_device, const void* from, int from_device,
                          std::size_t bytes, cudaStream_t stream, bool has_peer_access) override {
    return to_device == from_device || has_peer_access
               ? cudaMemcpyAsync(to, from, bytes, cudaMemcpyDeviceToDevice, stream)
               : cudaMemcpyPeerAsync(to, to_device, from, from_device, bytes, stream);
  }
  void* getBaseAllocation(void* pointer, std::size_t* size) override {
    const auto tell = [&](const ForeignBlock& block) {
      if (size != nullptr) *size = block.size();
    };
    return pools_.visit(pointer, tell) ? pointer : native->getBaseAllocation(pointer, size);
  }
  /// Mapped chunks have no handle of CUDA's. sharing.py puts its own in place of the empty one.
  caching::ShareableHandle shareIpcHandle(void* pointer) override {
    Device device = Device::cuda();
    if (!pools_.visit(pointer, [&](const ForeignBlock& block) { device = block.device(); }))
      return native->shareIpcHandle(pointer);
    if (pools_.pool(device.index())->maps_pages()) return {0, {}};
    return ipc_handle_of(pointer, device);
  }

 private:
  using Lock = std::lock_guard<std::mutex>;
  using PrivatePool = std::pair<MempoolId_t, Filter>;

  struct Gpu {
    Figures figures;
    std::vector<PrivatePool> private_pools;  ///< Those that are taking allocations now.
    std::atomic<double> fraction{caching::CUDAAllocatorConfig::per_process_memory_fraction()};
    std::atomic<double> total_bytes{0};  ///< Zero until the pool is first asked.
    std::atomic<bool> has_used_native{false};
  };

  static inline PoolAllocator* instance = nullptr;
  /// Whether this thread will try again if PyTorch's allocator runs out.
  static inline thread_local bool may_recover = false;

  static void destroy(void* pointer) {
    instance->free(pointer, [&] { instance->native_deleter_(pointer); });
  }

  template <class FreeNative>
  void free(void* pointer, FreeNative&& free_native) {
    if (pointer == nullptr) return;
    // The block is freed only after the profiler has heard, or another thread's use might come
    // first.
    if (const auto block = pools_.take(pointer))
      return count(pointer, block->device().index(), block->requested_bytes(), -1);
    free_native();
    for (int device = 0; device < gpu_count(); ++device) {
      if (gpu(device).has_used_native) follow(device);
    }
  }

  /// `isEnabled` knows nothing of PYTORCH_NO_CUDA_MEMORY_CACHING, but the deleter shows both.
  bool is_caching() const { return native->raw_deleter() != uncached_deleter_; }
  c10::DeleterFnPtr deleter_if(bool is_enabled) const {
    const bool was_enabled = native->isEnabled();
    native->enable(is_enabled);
    const detail::ScopeExit restore{[&, this] { native->enable(was_enabled); }};
    return native->raw_deleter();
  }

  /// CUDA graph trees know the allocator's blocks by their deleter, so all must have ours.
  c10::DataPtr adopt(c10::DataPtr block) const {
    [[maybe_unused]] const bool is_cached =
        block.compare_exchange_deleter(native_deleter_, &destroy);
    return block;
  }

  int gpu_count() const noexcept { return static_cast<int>(gpus_.size()); }
  Gpu& gpu(int device) {
    TORCH_CHECK(0 <= device && device < gpu_count(), "Invalid device argument ", device,
                ": did you call init?");
    return gpus_[static_cast<std::size_t>(device)];
  }

  bool is_private(TorchStream stream) {
    const Lock lock{mutex_};
    return std::ranges::any_of(gpu(stream.device).private_pools,
                               [&](const PrivatePool& pool) { return pool.second(stream.handle); });
  }

  /// Null if the request is not the pool's, or if the pool has no room.
  void* from_pool(TorchStream stream, std::size_t bytes) {
    if (bytes == 0 || is_private(stream) || !is_caching() || native->isHistoryEnabled() ||
        is_all_registered_)
      return nullptr;
    if (Gpu& own = gpu(stream.device); own.total_bytes == 0) {
      own.total_bytes = static_cast<double>(memory_info(Device::cuda(stream.device)).total_bytes);
      if (own.fraction < 1) share_limit(stream.device);
    }
    for (bool is_first = true;; is_first = false) {
      try {
        void* pointer = pools_.allocate(stream, bytes);
        count(pointer, stream.device, bytes, 1);
        return pointer;
      } catch (const OutOfMemory&) {
        if (!is_first || !empty_native_cache(stream.device)) return nullptr;
      }
    }
  }

  /// If PyTorch's allocator runs out, the pool gives back what it can, and it tries again.
  template <class Allocate>
  std::invoke_result_t<Allocate> from_native(int device, Allocate&& allocate) {
    Pool* pool = pools_.existing_pool(device);
    gpu(device).has_used_native = true;
    follow(device);
    const detail::ScopeExit end{[&, this] {
      may_recover = false;
      detail::warn_if_throws("counting PyTorch's memory", [&, this] { follow(device); });
    }};
    for (may_recover = pool != nullptr;; may_recover = false) {
      try {
        return allocate();
      } catch (const c10::OutOfMemoryError& error) {
        if (pool == nullptr) throw;
        if (!may_recover) C10_THROW_ERROR(OutOfMemoryError, error.msg() + describe_use(*pool));
        pool->trim();
        follow(device);
        const Lock lock{mutex_};
        gpu(device).figures.count_recovery();
      }
    }
  }

  static std::string describe_use(Pool& pool) {
    const PoolStats stats = pool.stats();
    return " Those figures leave out allocbench's pool, which has reserved " +
           detail::describe_bytes(stats.reserved_bytes) + " for " +
           detail::describe_bytes(stats.live_bytes) + " of tensors.";
  }

  /// False if it has nothing to give, or must not, as during a capture.
  bool empty_native_cache(int device) {
    if (const Lock lock{mutex_}; !gpu(device).has_used_native || !gpu(device).private_pools.empty())
      return false;
    const detail::RelaxedCapture relaxed;
    follow(device);
    native->emptyCache();
    follow(device);
    return true;
  }

  /// Brings the figures, and the shares of the limit, up to date.
  void follow(int device) {
    // Not under the mutex: PyTorch frees tensors while it holds its allocator's.
    const caching::DeviceStats stats = native->getDeviceStats(static_cast<DeviceIndex>(device));
    Pool* pool = pools_.existing_pool(device);
    const std::size_t reserved = pool != nullptr ? pool->reserved_bytes() : 0;
    if (gpu(device).fraction < 1) share_limit(device);
    const Lock lock{mutex_};
    gpu(device).figures.follow(reserved, stats);
  }

  std::size_t limit_of(int device) {
    return static_cast<std::size_t>(gpu(device).fraction * gpu(device).total_bytes);
  }

  /// Lets each allocator have what the other leaves of the memory fraction.
  void share_limit(int device) {
    if (gpu(device).total_bytes == 0) return;
    Pool& pool = *pools_.pool(device);
    const auto index = static_cast<DeviceIndex>(device);
    const auto left_by = [&, limit = limit_of(device)](std::size_t other) {
      return gpu(device).fraction < 1 ? limit - std::min(limit, other) : limit;
    };
    const detail::PoolCalls calls{pool.device()};
    const auto natives = native->getDeviceStats(index).reserved_bytes[0].current;
    // The pool would round its limit up to a whole page.
    pool.set_limit(left_by(static_cast<std::size_t>(natives)) / detail::page_bytes *
                   detail::page_bytes);
    native->setMemoryFraction(
        static_cast<double>(left_by(pool.reserved_bytes())) / gpu(device).total_bytes, index);
  }

  /// Keeps the figures, and tells PyTorch's profiler and its stream sanitizer. `sign` is 1 or -1.
  void count(void* pointer, int device, std::size_t bytes, std::int64_t sign) {
    std::unique_lock<std::mutex> lock{mutex_};
    Figures& figures = gpu(device).figures;
    figures.count_block(bytes, sign);
    const std::size_t allocated = figures.allocated_bytes();
    lock.unlock();
    if (c10::memoryProfilingEnabled()) {
      const auto size = static_cast<std::int64_t>(detail::round_up(bytes, ForeignBlock::granule));
      c10::reportMemoryUsageToProfiler(pointer, sign * size, allocated,
                                       pools_.pool(device)->reserved_bytes(),
                                       {c10::kCUDA, static_cast<DeviceIndex>(device)});
    }
    if (const auto* python = c10::impl::GPUTrace::get_trace()) {
      const auto address = reinterpret_cast<std::uintptr_t>(pointer);
      sign > 0 ? (*python)->trace_gpu_memory_allocation(c10::kCUDA, address)
               : (*python)->trace_gpu_memory_deallocation(c10::kCUDA, address);
    }
  }

  caching::SnapshotInfo with_pools(caching::SnapshotInfo snapshot, MempoolId_t only) {
    // NCCL would register these segments, and never hear of their end.
    if (only != MempoolId_t{} || is_all_registered_) return snapshot;
    pools_.visit_all([&](const ForeignBlock& block) {
      snapshot.segments.push_back(as_segment(block.device().index(), block.pointer(), block.size(),
                                             block.requested_bytes()));
      snapshot.segments.back().stream =
          detail::is_legacy(block.stream()) ? nullptr : block.stream();
    });
    for (int device = 0; device < gpu_count(); ++device) {
      Pool* pool = pools_.existing_pool(device);
      const PoolStats stats = pool != nullptr ? pool->stats() : PoolStats{};
      if (stats.reserved_bytes > stats.live_bytes)
        snapshot.segments.push_back(
            as_segment(device, nullptr, stats.reserved_bytes - stats.live_bytes, 0));
    }
    return snapshot;
  }

  TorchPools pools_;
  c10::DeleterFnPtr native_deleter_ = deleter_if(true);
  c10::DeleterFnPtr uncached_deleter_ = deleter_if(false);
  std::atomic<bool> is_all_registered_{false};
  std::mutex mutex_;
  std::deque<Gpu> gpus_;
};

}  // namespace
}  // namespace allocbench::pytorch

/// False if PyTorch's allocator has started, and so must stay.
extern "C" [[gnu::visibility("default")]] bool allocbench_use_pool(bool compact, bool map_pages) {
  namespace caching = c10::cuda::CUDACachingAllocator;
  if (caching::get()->initialized()) return false;
  // PyTorch reads its settings at first use, and asserts that `backend` names the allocator in
  // place.
  caching::CUDAAllocatorConfig::instance();
  c10::CachingAllocator::AcceleratorAllocatorConfig::instance();
  allocbench::PoolOptions options;
  options.compact = compact;
  options.map_pages = map_pages;
  // Never destroyed: tensors outlive every static object.
  auto* allocator = new allocbench::pytorch::PoolAllocator{options};
  caching::allocator.store(allocator);
  c10::SetAllocator(c10::kCUDA, allocator);
  return true;
}

extern "C" [[gnu::visibility("default")]] std::int64_t allocbench_take_recent_peak(int gpu) {
  return allocbench::pytorch::PoolAllocator::take_recent_peak(gpu);
}
