#pragma once

#include <atomic>
#include <map>
#include <memory>
#include <mutex>
#include <optional>

#include <allocbench/memory/host.hpp>
#include <allocbench/memory/whole_gpu.hpp>
#include <allocbench/pool/detail/pool_core.hpp>
#include <allocbench/pool/detail/stream_work.hpp>

namespace allocbench {

/// A thread-safe pool of pinned host memory. Sizes are rounded to 256 bytes, and the pool grows in
/// multiples of 2 MiB.
///
/// The CPU does not follow stream order, so a freed block is reused only when the freeing stream
/// has finished with it, even by that same stream. A graph keeps what its capture allocates or
/// frees. Its memory belongs to the GPU of its first request: after a cudaDeviceReset of that one,
/// it starts again empty.
class PinnedPool {
 public:
  static constexpr MemoryKind memory_kind = MemoryKind::pinned;
  static constexpr bool host_ready_at_once = true;

  /// While streams are busy with freed blocks the pool grows, until those blocks come to
  /// `busy_bytes` more than twice the live peak. Then a request waits for the oldest.
  explicit PinnedPool(std::size_t limit_bytes = PoolOptions{}.limit_bytes,
                      std::size_t busy_bytes = std::size_t{256} << 20)
      : core_("PinnedPool", make_backing({}), {limit_bytes, busy_bytes}) {}
  ~PinnedPool() {
    detail::warn_if_throws("destroying a PinnedPool", [this] { trim(); });
  }

  void* allocate(StreamRef stream, std::size_t bytes, std::size_t alignment = default_alignment) {
    detail::check_request("PinnedPool", bytes, alignment, detail::page_bytes);
    if (bytes == 0) return nullptr;
    const bool is_capturing = !detail::is_legacy(stream) && detail::is_capturing(stream);
    const Lock lock{core_.lock()};
    if (!home_ || core_.is_lost()) start_on(stream.device());
    const Work::Pointer graph = is_capturing ? Work::of(captures_.of(stream).graph) : nullptr;
    if (void* pointer = core_.reuse(core_.cache_of(host), bytes, alignment)) {
      if (graph) allocating_graphs_[pointer] = graph;
      return pointer;
    }
    stream.refuse_capture("Growing a PinnedPool");
    const detail::PoolCalls calls{*home_};
    return core_.refill({host, [this] { wait_for_gpus(); }}, bytes, alignment);
  }

  void deallocate(StreamRef stream, void* pointer, std::size_t /*bytes*/ = 0,
                  std::size_t /*alignment*/ = default_alignment) noexcept {
    if (pointer == nullptr) return;
    Core::Works work;
    bool is_tracked = false;
    detail::warn_if_throws("PinnedPool::deallocate", [&, this] {
      const detail::PoolCalls calls{stream.device()};
      if (detail::is_capturing(stream)) {
        const Lock lock{core_.lock()};
        return work.push_back(Work::of(captures_.of(stream).graph));
      }
      if (!detail::is_ready(cudaStreamQuery(stream), "cudaStreamQuery"))
        work.push_back(Work::so_far_on(stream));
      is_tracked = work.can_be_asked();
    });
    detail::warn_if_throws("PinnedPool::deallocate", [&, this] {
      const Lock lock{core_.lock()};
      if (const auto graph = allocating_graphs_.extract(pointer)) work.push_back(graph.mapped());
      if (!is_tracked) {
        work.push_back(Work::untracked());
        untracked_gpus_ |= std::uint64_t{1} << stream.device().index();
      }
      work.empty() ? core_.free(core_.cache_of(host), pointer) : core_.free_after(work, pointer);
    });
  }

  /// Waits for work on freed blocks, then unpins every unused segment.
  void trim() {
    const detail::RelaxedCapture relaxed;
    const Lock lock{core_.lock()};
    if (core_.is_lost()) return;
    core_.trim([this] { wait_for_gpus(); });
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
  using Work = detail::StreamWork;
  using Core = detail::PoolCore<Work>;
  using Lock = std::lock_guard<detail::SpinLock>;

  /// The cache of the blocks that the CPU may use now.
  static constexpr StreamId host = 0;

  static std::unique_ptr<detail::Backing> make_backing(detail::ContextMark context) {
    auto backing = std::make_unique<detail::SegmentBacking>(pin, unpin);
    backing->context = context;
    return backing;
  }

  void start_on(Device device) {
    const detail::PoolCalls calls{device};
    core_.restart(make_backing(detail::ContextMark::primary(device.index())));
    allocating_graphs_.clear();
    home_ = device;
  }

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

  void wait_for_gpus() const {
    for (int index = 0; index < 64; ++index) {
      if ((untracked_gpus_ >> index & 1U) != 0) detail::wait_for_whole_gpu(Device::cuda(index));
    }
  }

  std::optional<Device> home_;
  std::atomic<std::uint64_t> untracked_gpus_{0};  ///< A bit for each that has had untracked work.
  std::map<void*, Work::Pointer> allocating_graphs_;
  detail::Captures captures_;
  Core core_;
};

}  // namespace allocbench
