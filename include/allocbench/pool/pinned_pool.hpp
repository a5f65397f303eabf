#pragma once

#include <memory>
#include <mutex>
#include <set>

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

  /// While streams are busy with freed blocks the pool grows, until those blocks come to
  /// `busy_bytes` more than twice the live peak. Then a request waits for the oldest.
  explicit PinnedPool(std::size_t limit_bytes = PoolOptions{}.limit_bytes,
                      std::size_t busy_bytes = std::size_t{256} << 20)
      : core_("PinnedPool", std::make_unique<detail::SegmentBacking>(pin, unpin),
              {limit_bytes, busy_bytes}) {}
  ~PinnedPool() {
    detail::warn_if_throws("destroying a PinnedPool", [&] {
      const detail::RelaxedCapture relaxed;
      const Lock lock{core_.lock()};
      core_.drain(nullptr);
    });
  }
  PinnedPool(const PinnedPool&) = delete;
  PinnedPool& operator=(const PinnedPool&) = delete;

  void* allocate(StreamRef stream, std::size_t bytes, std::size_t alignment = default_alignment) {
    detail::check_request("PinnedPool", bytes, alignment, detail::page_bytes);
    if (bytes == 0) return nullptr;
    const Lock lock{core_.lock()};
    if (void* pointer = core_.reuse(core_.lane_of(host), bytes, alignment)) return pointer;
    stream.refuse_capture("Growing a PinnedPool");
    const detail::RelaxedCapture relaxed;
    return core_.refill({host}, bytes, alignment);
  }

  void deallocate(StreamRef stream, void* pointer, std::size_t /*bytes*/ = 0,
                  std::size_t /*alignment*/ = default_alignment) noexcept {
    if (pointer == nullptr) return;
    std::shared_ptr<detail::StreamWork> work;
    bool is_tracked = false;
    detail::warn_if_throws("PinnedPool::deallocate", [&] {
      const detail::RelaxedCapture relaxed;
      if (stream.is_capturing()) return;
      if (!stream.is_idle()) {
        work = std::make_shared<detail::StreamWork>(detail::id_of(stream));
        work->note(stream);
        work->settle();
      }
      is_tracked = true;
    });
    detail::warn_if_throws("PinnedPool::deallocate", [&] {
      const Lock lock{core_.lock()};
      if (!is_tracked) {
        work = detail::StreamWork::lost();
        lost_on_.insert(stream.device().index());
      }
      work ? core_.park(pointer, {work}) : core_.free(core_.lane_of(host), pointer);
    });
  }

  /// Waits for work on freed blocks, then unpins every unused segment.
  void trim() {
    const detail::RelaxedCapture relaxed;
    const Lock lock{core_.lock()};
    core_.trim([gpus = lost_on_] {
      for (const int index : gpus) detail::wait_for_whole_gpu(Device::cuda(index));
    });
  }

  PoolStats stats() {
    const Lock lock{core_.lock()};
    return core_.stats();
  }
  std::size_t reserved_bytes() {
    const Lock lock{core_.lock()};
    return core_.reserved_bytes();
  }

 private:
  using Core = detail::PoolCore<detail::StreamWork>;
  using Lock = std::lock_guard<detail::SpinLock>;

  /// The lane of the blocks that the CPU may use now.
  static constexpr StreamId host = 0;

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

  /// GPUs that have had work on freed blocks that could not be tracked. Only `trim` brings those
  /// back.
  std::set<int> lost_on_;
  Core core_;
};

}  // namespace allocbench
