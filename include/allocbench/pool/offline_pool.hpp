#pragma once

#include <memory>
#include <mutex>

#include <allocbench/pool/detail/pool_core.hpp>

namespace allocbench {

/// Pool's own bookkeeping over addresses with no memory behind them, for working out a footprint
/// with no GPU. Streams are plain numbers and are taken to be idle. Not thread-safe.
class OfflinePool {
 public:
  explicit OfflinePool(const PoolOptions& options = {})
      : per_stream_(options.per_stream),
        core_("OfflinePool",
              std::make_unique<detail::RangeBacking>(
                  detail::AddressRange{detail::page_bytes, detail::FreeList::size_limit}),
              options) {}

  void* allocate(StreamId stream, std::size_t bytes, std::size_t alignment = default_alignment) {
    detail::check_request("OfflinePool", bytes, alignment, detail::page_bytes);
    if (bytes == 0) return nullptr;
    void* pointer = core_.reuse(core_.memory().cache_of(stream), bytes, alignment);
    return pointer != nullptr ? pointer : refill(stream, bytes, alignment);
  }

  void deallocate(StreamId stream, void* pointer) {
    if (pointer == nullptr) return;
    Core::Cache& cache = core_.memory().cache_of(stream);
    if (per_stream_ && (!cache.work || cache.work->is_done()))
      cache.work = std::make_shared<Work>(Work{false});
    if (!core_.try_free(cache, pointer)) core_.free(cache, pointer);
  }

  void trim() {
    const Lock lock{core_.lock()};
    core_.trim([] {});
  }
  PoolStats stats() { return core_.stats(); }
  std::size_t reserved_bytes() const noexcept { return core_.reserved_bytes(); }

 private:
  /// StreamWork with no GPU. Only a per-stream pool has any that is not done.
  struct Work {
    static constexpr StreamId unknown_stream = ~StreamId{0};
    static StreamId stream() noexcept { return 0; }
    static bool is_held_by_graph() noexcept { return false; }
    static bool is_sealed() noexcept { return true; }
    static void seal() noexcept {}
    static void stop_skipping() noexcept {}
    static void wait() noexcept {}
    bool is_done() const noexcept { return done; }
    bool is_untracked() const noexcept { return !done; }
    void finish() noexcept { done = true; }
    bool done = true;
  };
  using Core = detail::PoolCore<Work>;
  using Lock = std::lock_guard<detail::SpinLock>;

  [[gnu::noinline]] void* refill(StreamId stream, std::size_t bytes, std::size_t alignment) {
    const Lock lock{core_.lock()};
    core_.cache_of(stream).is_kept = per_stream_;
    return core_.refill({stream, [] {}}, bytes, alignment);
  }

  bool per_stream_;
  Core core_;
};

}  // namespace allocbench
