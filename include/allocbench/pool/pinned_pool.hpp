#pragma once

#include <memory>
#include <mutex>
#include <set>
#include <vector>

#include <allocbench/memory/host.hpp>
#include <allocbench/pool/detail/pool_core.hpp>
#include <allocbench/pool/detail/stream_work.hpp>

namespace allocbench {

/// A thread-safe pool of pinned host memory. Sizes are rounded to 256 bytes, and the pool grows in
/// multiples of 2 MiB.
///
/// The CPU does not follow stream order, so a freed block is reused only when the freeing stream
/// has finished with it, even by that same stream.
class PinnedPool {
 public:
  static constexpr MemoryKind memory_kind = MemoryKind::pinned;

  explicit PinnedPool(std::size_t limit_bytes = PoolOptions{}.limit_bytes)
      : core_("PinnedPool", std::make_unique<detail::SegmentBacking>(pin, unpin),
              {limit_bytes, /*stream_slack_bytes=*/0}) {}
  ~PinnedPool() {
    detail::warn_if_throws("destroying a PinnedPool", [&] {
      const detail::RelaxedCapture relaxed;
      core_.wait_for_all_work();
    });
  }
  PinnedPool(const PinnedPool&) = delete;
  PinnedPool& operator=(const PinnedPool&) = delete;

  void* allocate(StreamRef stream, std::size_t bytes, std::size_t alignment = default_alignment) {
    detail::check_request("PinnedPool", bytes, alignment, detail::page_bytes);
    if (bytes == 0) return nullptr;
    const Lock lock{mutex_};
    if (void* pointer = core_.reuse(host_lane(), bytes, alignment)) return pointer;
    stream.refuse_capture("Growing a PinnedPool");
    const detail::RelaxedCapture relaxed;
    return core_.refill(host_lane(), bytes, alignment,
                        [](detail::StreamWork& work) { return work.wait(); });
  }

  void deallocate(StreamRef stream, void* pointer, std::size_t /*bytes*/ = 0,
                  std::size_t /*alignment*/ = default_alignment) noexcept {
    if (pointer == nullptr) return;
    std::vector<detail::StreamWork> work;
    bool idle = false;
    const bool tracked = detail::warn_if_throws("PinnedPool::deallocate", [&] {
      const detail::RelaxedCapture relaxed;
      const bool capturing = stream.is_capturing();
      idle = !capturing && stream.is_idle();
      if (idle) return;
      work.resize(1);
      if (capturing) return work.front().lose_track();
      work.front().note(stream);
      work.front().settle();
    });
    detail::warn_if_throws("PinnedPool::deallocate", [&] {
      const Lock lock{mutex_};
      if (idle) return core_.free(host_lane(), pointer);
      if (!tracked) {
        work.resize(1);
        work.front().lose_track();
      }
      if (work.front().is_lost()) lost_on_.insert(stream.device().index());
      core_.park(pointer, std::move(work));
    });
  }

  /// Waits for work on freed blocks, then unpins every unused segment.
  void trim() {
    const Lock lock{mutex_};
    const detail::RelaxedCapture relaxed;
    if (!lost_on_.empty()) {
      core_.wait_for_all_work();
      for (const int index : lost_on_) synchronize(Device::cuda(index));
      core_.forget_all_work();
      lost_on_.clear();
    }
    core_.trim();
  }

  PoolStats stats() {
    const Lock lock{mutex_};
    return core_.stats();
  }
  std::size_t reserved_bytes() {
    const Lock lock{mutex_};
    return core_.reserved_bytes();
  }

 private:
  using Core = detail::PoolCore<detail::StreamWork>;
  using Lock = std::lock_guard<std::mutex>;

  /// Holds the blocks that the CPU may use now.
  Core::Lane& host_lane() { return core_.lane_of(0); }

  static void* pin(std::size_t bytes) {
    try {
      return Pinned::allocate_now(bytes);
    } catch (const OutOfMemory&) {
      return nullptr;  // The pool has other ways, and its own message.
    }
  }

  static void unpin(void* pointer) noexcept {
    const detail::RelaxedCapture relaxed;
    Pinned{}.deallocate(nullptr, pointer, 0);
  }

  std::mutex mutex_;
  /// GPUs with work on freed blocks that could not be tracked. Only `trim` brings those back.
  std::set<int> lost_on_;
  Core core_;
};

}  // namespace allocbench
