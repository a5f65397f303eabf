#pragma once

#include <algorithm>
#include <mutex>
#include <unordered_map>
#include <vector>

#include <allocbench/pool/detail/device_backing.hpp>
#include <allocbench/pool/detail/pool_core.hpp>
#include <allocbench/pool/detail/stream_work.hpp>
#include <allocbench/system/spin_lock.hpp>

namespace allocbench {

/// A stream-ordered, thread-safe pool of device memory that grows on demand.
///
/// Reusing memory on the Stream that freed it makes no CUDA call. Raw handles are as safe, at the
/// price of a few calls. During a graph capture the pool serves a Stream from memory that it
/// holds, and otherwise throws CaptureError; a graph's memory must outlive the graph's launches.
class Pool {
 public:
  explicit Pool(Device device = Device::cuda(), PoolOptions options = {})
      : Pool(device.resolved(), options, memory_info(device).total_bytes) {}

  /// Waits for work on its memory, then gives all of it back.
  ~Pool() {
    detail::warn_if_throws("destroying a Pool", [&] {
      const detail::RelaxedCapture relaxed;
      core_.wait_for_all_work();
      if (core_.live_blocks() != 0 || core_.has_lost_work()) synchronize(device_);
    });
  }
  Pool(const Pool&) = delete;
  Pool& operator=(const Pool&) = delete;

  /// `alignment` is a power of two up to 2 MiB. Zero bytes give a null pointer.
  void* allocate(StreamRef stream, std::size_t bytes, std::size_t alignment = default_alignment) {
    detail::check_request("Pool", bytes, alignment, detail::page_bytes);
    if (bytes == 0) return nullptr;
    const StreamId id = stream.state() != nullptr ? stream.state()->id : raw_id(stream);
    const Lock lock{lock_};
    if (Core::Lane* lane = core_.find_lane(id)) {
      if (void* pointer = core_.reuse(*lane, bytes, alignment)) return pointer;
    }
    return allocate_slowly(stream.or_on(device_), id, bytes, alignment);
  }

  /// A double free or a foreign pointer is reported on standard error, counted and ignored.
  void deallocate(StreamRef stream, void* pointer, std::size_t /*bytes*/ = 0,
                  std::size_t /*alignment*/ = default_alignment) noexcept {
    if (pointer == nullptr) return;
    if (stream.state() != nullptr) {
      const Lock lock{lock_};
      Core::Lane* lane = core_.find_lane(stream.state()->id);
      if (lane != nullptr && lane->work.follows_stream() && other_uses_.empty())
        return core_.free(*lane, pointer);
    }
    deallocate_slowly(stream.or_on(device_), pointer);
  }

  /// Declares that `stream` uses a live block too: once freed, the block is not reused until that
  /// work is done. A Stream is covered up to the free. A raw handle is covered up to this call,
  /// so queue its work first.
  void record_use(void* pointer, StreamRef stream) {
    if (pointer == nullptr) return;
    stream = stream.or_on(device_);
    if (stream.state() == nullptr) stream.refuse_capture("Pool::record_use with a raw handle");
    detail::StreamWork work;
    work.note(stream);
    const Lock lock{lock_};
    if (!core_.is_live(pointer)) {
      throw std::invalid_argument(
          "Pool::record_use: the pointer is not the start of a live block of this pool");
    }
    std::vector<detail::StreamWork>& uses = other_uses_[pointer];
    const auto same = [&](const detail::StreamWork& use) { return use.follows(stream); };
    if (std::none_of(uses.begin(), uses.end(), same)) uses.push_back(std::move(work));
  }

  /// Waits for the streams that freed memory, then gives unused pages back to the driver.
  void trim() {
    const Lock lock{lock_};
    const detail::RelaxedCapture relaxed;
    if (core_.has_lost_work()) {
      synchronize(device_);
      core_.forget_all_work();
    }
    core_.trim();
  }

  PoolStats stats() {
    const Lock lock{lock_};
    return core_.stats();
  }
  void reset_peaks() {
    const Lock lock{lock_};
    core_.reset_peaks();
  }
  std::size_t reserved_bytes() {
    const Lock lock{lock_};
    return core_.reserved_bytes();
  }
  Device device() const noexcept { return device_; }

 private:
  using Core = detail::PoolCore<detail::StreamWork>;
  using Lock = std::lock_guard<detail::SpinLock>;

  Pool(Device device, PoolOptions options, std::size_t capacity)
      : device_(device),
        core_("Pool", detail::make_device_backing(device, capacity, options.map_pages),
              {std::min(options.limit_bytes, capacity), options.stream_slack_bytes}) {}

  StreamId raw_id(StreamRef stream) const {
    if (const auto id = detail::identify(stream.or_on(device_))) return *id;
    throw CaptureError(
        "Pool: a raw stream handle cannot allocate during a graph capture: allocate before the "
        "capture, or use an allocbench::Stream");
  }

  Core::Lane& lane_of(StreamId id) {
    if (Core::Lane* lane = core_.find_lane(id)) return *lane;
    const detail::RelaxedCapture relaxed;
    return core_.lane_of(id);
  }

  [[gnu::noinline]] void* allocate_slowly(StreamRef stream, StreamId id, std::size_t bytes,
                                          std::size_t alignment) {
    Core::Lane& lane = lane_of(id);
    if (void* pointer = core_.reuse(lane, bytes, alignment)) return pointer;
    stream.refuse_capture("Growing a Pool, or taking another stream's memory,");
    const detail::RelaxedCapture relaxed;
    const DeviceGuard guard{device_};
    return core_.refill(lane, bytes, alignment, [&](detail::StreamWork& work) {
      if (!work.order_before(stream)) return false;
      // Memory is about to join this lane, and whoever takes it next must wait as well.
      lane.work.note(stream);
      return true;
    });
  }

  [[gnu::noinline]] void deallocate_slowly(StreamRef stream, void* pointer) noexcept {
    const bool freed = detail::warn_if_throws("Pool::deallocate", [&] {
      const auto id = detail::identify(stream);
      const Lock lock{lock_};
      if (!id) return park_untracked(pointer);
      const auto uses = other_uses_.empty() ? other_uses_.end() : other_uses_.find(pointer);
      if (uses == other_uses_.end()) {
        Core::Lane& lane = lane_of(*id);
        lane.work.note(stream);  // Before any other thread can see the block.
        return core_.free(lane, pointer);
      }
      uses->second.emplace_back().note(stream);
      for (detail::StreamWork& work : uses->second) work.settle();
      core_.park(pointer, std::move(uses->second));
      other_uses_.erase(uses);
    });
    if (freed) return;
    detail::warn_if_throws("Pool::deallocate", [&] {
      const Lock lock{lock_};
      park_untracked(pointer);
    });
  }

  /// Nothing says when this block falls idle, so only `trim` brings it back.
  void park_untracked(void* pointer) {
    std::vector<detail::StreamWork> work(1);
    work.front().lose_track();
    other_uses_.erase(pointer);
    core_.park(pointer, std::move(work));
  }

  detail::SpinLock lock_;
  Device device_;
  std::unordered_map<void*, std::vector<detail::StreamWork>> other_uses_;
  Core core_;
};

}  // namespace allocbench
