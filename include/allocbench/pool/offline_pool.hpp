#pragma once

#include <memory>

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
    Core::Lane& lane = core_.lane_of(stream);
    if (void* pointer = core_.reuse(lane, bytes, alignment)) return pointer;
    return core_.refill(lane, bytes, alignment, [](NoWork& /*work*/) { return true; });
  }

  void deallocate(StreamId stream, void* pointer) {
    if (pointer != nullptr) core_.free(core_.lane_of(stream), pointer);
  }

  void trim() { core_.trim(); }
  PoolStats stats() { return core_.stats(); }
  std::size_t reserved_bytes() const noexcept { return core_.reserved_bytes(); }

 private:
  struct NoWork {
    static bool is_finished() noexcept { return true; }
    static bool wait() noexcept { return true; }
  };
  using Core = detail::PoolCore<NoWork>;

  Core core_;
};

}  // namespace allocbench
