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
      : core_("OfflinePool",
              std::make_unique<detail::RangeBacking>(
                  detail::Span{detail::page_bytes, detail::FreeList::size_limit}),
              options) {}

  void* allocate(StreamId stream, std::size_t bytes, std::size_t alignment = default_alignment) {
    detail::check_request("OfflinePool", bytes, alignment, detail::page_bytes);
    if (bytes == 0) return nullptr;
    if (void* pointer = core_.reuse(core_.lane_of(stream), bytes, alignment)) return pointer;
    return refill(stream, bytes, alignment);
  }

  void deallocate(StreamId stream, void* pointer) {
    if (pointer == nullptr) return;
    Core::Lane& lane = core_.lane_of(stream);
    if (!core_.try_free(lane, pointer)) core_.free(lane, pointer);
  }

  void trim() {
    const Lock lock{core_.lock()};
    core_.trim(nullptr);
  }
  PoolStats stats() { return core_.stats(); }
  std::size_t reserved_bytes() const noexcept { return core_.reserved_bytes(); }

 private:
  /// No lane ever has any.
  struct NoWork {
    static bool poll(const std::vector<std::shared_ptr<NoWork>>& /*work*/) noexcept { return true; }
    static StreamId stream() noexcept { return 0; }
    static bool is_finished() noexcept { return true; }
    static bool is_lost() noexcept { return false; }
    static bool is_held_by_graph() noexcept { return false; }
    static bool is_beyond_reach() noexcept { return false; }
    static bool wait() noexcept { return true; }
    static void stop_skipping() noexcept {}
    static void close() noexcept {}
    static void finish() noexcept {}
  };
  using Core = detail::PoolCore<NoWork>;
  using Lock = std::lock_guard<detail::SpinLock>;

  [[gnu::noinline]] void* refill(StreamId stream, std::size_t bytes, std::size_t alignment) {
    const Lock lock{core_.lock()};
    return core_.refill({stream}, bytes, alignment);
  }

  Core core_;
};

}  // namespace allocbench
