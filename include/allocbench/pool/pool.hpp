#pragma once

#include <algorithm>
#include <atomic>
#include <mutex>
#include <unordered_map>
#include <vector>

#include <allocbench/pool/detail/captures.hpp>
#include <allocbench/pool/detail/device_backing.hpp>
#include <allocbench/pool/detail/pool_core.hpp>
#include <allocbench/pool/detail/stream_work.hpp>
#include <allocbench/system/spin_lock.hpp>

namespace allocbench {

/// A stream-ordered, thread-safe pool of device memory that grows on demand. When it cannot grow,
/// it stitches free pages together, so it runs out only when they are too few.
///
/// Reusing memory on the Stream that freed it makes no CUDA call. Raw handles are as safe, at the
/// price of a few quick calls. What is allocated in a graph capture is kept for that graph until
/// it is destroyed; for a Stream that needs a CaptureScope.
class Pool {
 public:
  /// While one lives, the pool asks each Stream whether it is capturing, as it always asks a raw
  /// handle. Make it before the capture begins.
  class CaptureScope {
   public:
    explicit CaptureScope(Pool& pool) : pool_(pool) {
      const detail::RelaxedCapture relaxed;
      const Lock lock{pool.core_.lock()};
      // A stream cannot be asked whether it is idle once it is capturing.
      pool.core_.collect_finished();
      ++pool.capture_scopes_;
    }
    ~CaptureScope() {
      const Lock lock{pool_.core_.lock()};
      --pool_.capture_scopes_;
    }
    CaptureScope(const CaptureScope&) = delete;
    CaptureScope& operator=(const CaptureScope&) = delete;

   private:
    Pool& pool_;
  };

  explicit Pool(Device device = Device::cuda(), PoolOptions options = {})
      : Pool(device.resolved(), options, memory_info(device).total_bytes) {}

  /// Waits for work on its memory, then gives all of it back.
  ~Pool() {
    detail::warn_if_throws("destroying a Pool", [&] {
      const detail::RelaxedCapture relaxed;
      const Lock lock{core_.lock()};
      core_.drain(nullptr);
      if (!core_.is_all_clean()) detail::wait_for_whole_gpu(device_);
    });
  }
  Pool(const Pool&) = delete;
  Pool& operator=(const Pool&) = delete;

  /// `alignment` is a power of two up to 2 MiB. Zero bytes give a null pointer.
  void* allocate(StreamRef stream, std::size_t bytes, std::size_t alignment = default_alignment) {
    detail::check_request("Pool", bytes, alignment, detail::page_bytes);
    if (bytes == 0) return nullptr;
    if (stream.state() == nullptr) return allocate_raw(stream.or_on(device_), bytes, alignment);
    {
      const Lock lock{core_.lock()};
      if (Lane* lane = uncaptured_lane(stream.state()->id)) {
        if (void* pointer = core_.reuse(*lane, bytes, alignment)) return pointer;
      }
    }
    return allocate_slowly(stream, bytes, alignment);
  }

  /// A double free or a foreign pointer is reported on standard error, counted and ignored.
  void deallocate(StreamRef stream, void* pointer, std::size_t /*bytes*/ = 0,
                  std::size_t /*alignment*/ = default_alignment) noexcept {
    if (pointer == nullptr) return;
    if (stream.state() != nullptr) {
      const Lock lock{core_.lock()};
      if (try_free(uncaptured_lane(stream.state()->id), pointer)) return;
    } else if (try_free_raw(stream, pointer)) {
      return;
    }
    deallocate_slowly(stream.or_on(device_), pointer);
  }

  /// Frees a block without touching a stream, for when its user's may have been destroyed. The
  /// stream `only_user` may reuse it at once. Any other must wait for the whole GPU, which the pool
  /// does when it runs short.
  void abandon(void* pointer, std::optional<StreamId> only_user = std::nullopt) noexcept {
    if (pointer == nullptr) return;
    detail::warn_if_throws("Pool::abandon", [&, this] {
      const detail::RelaxedCapture relaxed;
      const Lock lock{core_.lock()};
      if (!only_user || uses_.count(pointer) != 0)
        return park(pointer, {detail::StreamWork::lost()});
      Lane& lane = core_.lane_of(*only_user);
      if (!follows_stream(lane)) skip(lane, *only_user);
      core_.free(lane, pointer);
    });
  }

  /// Declares that `stream` uses a live block too: once freed, the block is not reused until that
  /// work is done. A Stream is covered up to the free. A raw handle is covered up to this call,
  /// so queue its work first. A stream that is capturing keeps the block for its graph.
  void record_use(void* pointer, StreamRef stream) {
    if (pointer == nullptr) return;
    stream = stream.or_on(device_);
    const std::optional<StreamId> id = id_unless_capturing(stream);
    const detail::RelaxedCapture relaxed;
    const Lock lock{core_.lock()};
    if (!core_.mark(pointer)) {
      throw std::invalid_argument(
          "Pool::record_use: the pointer is not the start of a live block of this pool");
    }
    Uses& uses = uses_[pointer];
    if (stream.state() != nullptr) uses.add(detail::share(stream));
    if (!id) {
      uses.add(captures_.of(stream).graph);
    } else if (stream.state() == nullptr) {
      uses.add(note(core_.lane_of(*id), *id, stream));
    }
  }

  /// Waits for the streams that freed memory, then gives unused pages back to the driver. Other
  /// threads can allocate and free meanwhile.
  void trim() {
    const detail::RelaxedCapture relaxed;
    const DeviceGuard guard{device_};
    const Lock lock{core_.lock()};
    core_.trim([this] { wait_for_gpu(); });
  }

  /// Changes PoolOptions::limit_bytes. What is reserved beyond it stays so until `trim`.
  void set_limit(std::size_t bytes) {
    const Lock lock{core_.lock()};
    core_.set_limit(std::min(bytes, capacity_));
  }

  PoolStats stats() {
    const Lock lock{core_.lock()};
    return core_.stats();
  }
  void reset_peaks() {
    const Lock lock{core_.lock()};
    core_.reset_peaks();
  }
  std::size_t reserved_bytes() {
    const Lock lock{core_.lock()};
    return core_.reserved_bytes();
  }
  Device device() const noexcept { return device_; }

 private:
  using Core = detail::PoolCore<detail::StreamWork>;
  using Lane = Core::Lane;
  using Work = std::shared_ptr<detail::StreamWork>;
  using Lock = std::lock_guard<detail::SpinLock>;

  /// Who uses a live block, besides the stream that will free it.
  struct Uses {
    void add(const std::shared_ptr<detail::StreamState>& stream) {
      if (std::find(streams.begin(), streams.end(), stream) == streams.end())
        streams.push_back(stream);
    }
    /// A stream's later work covers its earlier.
    void add(const Work& later) {
      const auto same = [&](const Work& one) { return one->stream() == later->stream(); };
      const auto earlier = std::find_if(work.begin(), work.end(), same);
      (earlier != work.end() ? *earlier : work.emplace_back()) = later;
    }

    Work allocating_graph;
    std::vector<std::shared_ptr<detail::StreamState>> streams;
    Core::Works work;
  };
  struct RawStream {
    cudaStream_t handle;
    StreamId id;
  };

  /// A raw handle's frees record an event each, until there have been this many in a row with no
  /// other stream wanting their memory.
  static constexpr std::size_t first_probation = 256;

  Pool(Device device, PoolOptions options, std::size_t capacity)
      : device_(device),
        capacity_(capacity),
        is_compact_(options.compact),
        core_("Pool", detail::make_device_backing(device, capacity, options.map_pages),
              {std::min(options.limit_bytes, capacity), options.stream_slack_bytes,
               options.map_pages, options.compact}) {}

  /// The raw handle, other than a default stream, that this thread identified last.
  static RawStream& last_raw_stream() noexcept {
    thread_local RawStream last{};
    return last;
  }

  static std::optional<StreamId> id_unless_capturing(StreamRef stream) {
    if (detail::is_capturing(stream)) return std::nullopt;
    const StreamId id = detail::id_of(stream);
    if (!stream.is_default()) last_raw_stream() = {stream, id};
    return id;
  }

  /// A Stream's lane, unless there is reason to ask whether it is capturing.
  Lane* uncaptured_lane(StreamId id) noexcept {
    Lane* lane = core_.find_lane(id);
    return lane != nullptr && !lane->was_capturing && capture_scopes_ == 0 ? lane : nullptr;
  }

  bool try_free(Lane* lane, void* pointer) noexcept {
    return lane != nullptr && lane->work && lane->work->covers_more() &&
           core_.try_free(*lane, pointer);
  }

  [[gnu::noinline]] void* allocate_raw(StreamRef stream, std::size_t bytes, std::size_t alignment) {
    if (const auto id = id_unless_capturing(stream)) {
      const Lock lock{core_.lock()};
      if (Lane* lane = core_.find_lane(*id)) {
        if (void* pointer = core_.reuse(*lane, bytes, alignment)) return pointer;
      }
    }
    return allocate_slowly(stream, bytes, alignment);
  }

  /// Frees into a lane that needs no event, without asking for the stream's id. If a new stream
  /// has inherited the handle, the lane is a dead stream's. Nothing can record an event for that
  /// one, so its blocks wait for the whole GPU, which covers the new stream too.
  [[gnu::noinline]] bool try_free_raw(StreamRef stream, void* pointer) noexcept {
    const RawStream last = last_raw_stream();
    const detail::RawStreamApi& api = detail::RawStreamApi::get();
    if (last.handle != stream.get() || !api.is_surely_uncaptured(stream)) return false;
    const Lock lock{core_.lock()};
    return try_free(core_.find_lane(last.id), pointer);
  }

  [[gnu::noinline]] void* allocate_slowly(StreamRef stream, std::size_t bytes,
                                          std::size_t alignment) {
    const std::optional<StreamId> id = id_unless_capturing(stream);
    const detail::RelaxedCapture relaxed;
    const DeviceGuard guard{device_};
    const Lock lock{core_.lock()};
    remember_capture(stream, !id);
    Core::Requester requester;
    requester.wait_for_gpu = [this] {
      wait_for_gpu();
      // Skipping events has cost a stall, so streams must prove themselves for longer.
      probation_ = std::min(4 * probation_, first_probation << 16);
    };
    if (id) {
      requester.id = *id;
      requester.order = [&stream](detail::StreamWork& work) { return work.order_before(stream); };
      requester.cover = [&, this](Lane& lane) {
        detail::warn_if_throws("Pool::allocate", [&, this] { cover(lane, *id, stream, false); });
      };
      return core_.refill(requester, bytes, alignment);
    }
    const detail::Captures::Capturing capturing = captures_.of(stream);
    requester.id = capturing.lane;
    requester.graph = capturing.graph;
    void* pointer = core_.refill(requester, bytes, alignment);
    core_.mark(pointer);
    uses_[pointer].allocating_graph = capturing.graph;
    return pointer;
  }

  [[gnu::noinline]] void deallocate_slowly(StreamRef stream, void* pointer) noexcept {
    const bool freed = detail::warn_if_throws("Pool::deallocate", [&, this] {
      const std::optional<StreamId> id = id_unless_capturing(stream);
      if (id) {
        const Lock lock{core_.lock()};
        Lane* lane = core_.find_lane(*id);
        if (lane != nullptr && uses_.count(pointer) == 0) return free(*lane, *id, stream, pointer);
      }
      const detail::RelaxedCapture relaxed;
      const Lock lock{core_.lock()};
      remember_capture(stream, !id);
      if (!id) return free_in_capture(stream, pointer);
      if (uses_.count(pointer) == 0) return free(core_.lane_of(*id), *id, stream, pointer);
      park(pointer, {note(core_.lane_of(*id), *id, stream)});
    });
    if (freed) return;
    detail::warn_if_throws("Pool::deallocate", [&] {
      const Lock lock{core_.lock()};
      park(pointer, {detail::StreamWork::lost()});
    });
  }

  /// Makes a Stream's later calls ask too, until one finds the capture over.
  void remember_capture(StreamRef stream, bool is_capturing) {
    if (stream.state() != nullptr) core_.lane_of(stream.state()->id).was_capturing = is_capturing;
  }

  void free(Lane& lane, StreamId id, StreamRef stream, void* pointer) {
    lane.was_capturing = false;
    cover(lane, id, stream, !is_compact_ && ++lane.undisturbed_frees > probation_);
    core_.free(lane, pointer);
  }

  /// As `note`, but a raw handle gets no event if it is steady, or while the whole GPU is awaited,
  /// which would hold the recording up.
  void cover(Lane& lane, StreamId id, StreamRef stream, bool is_steady) {
    if (stream.state() != nullptr || follows_stream(lane) || (!is_steady && gpu_waits_ == 0)) {
      note(lane, id, stream);
    } else {
      skip(lane, id);
    }
  }

  static bool follows_stream(const Lane& lane) noexcept {
    return lane.work && lane.work->follows_stream();
  }

  static void skip(Lane& lane, StreamId id) {
    // Parked blocks and aliases may share the lane's work, and keep their event.
    if (!lane.work || lane.work->is_closed() || !lane.work->is_lost())
      lane.work = std::make_shared<detail::StreamWork>(id);
    lane.work->skip();
  }

  void free_in_capture(StreamRef stream, void* pointer) {
    const detail::Captures::Capturing capturing = captures_.of(stream);
    const auto uses = uses_.find(pointer);
    if (uses == uses_.end() || uses->second.allocating_graph != capturing.graph) {
      // The stream's work before the capture is out of reach now.
      return park(pointer, {capturing.graph, detail::StreamWork::lost()});
    }
    if (!uses->second.work.empty() || !uses->second.streams.empty()) return park(pointer, {});
    core_.free(core_.lane_of({capturing.lane, capturing.graph}), pointer);
    uses_.erase(uses);
  }

  /// Frees a block that must wait for `work`, and for its other users.
  void park(void* pointer, Core::Works work) {
    if (const auto found = uses_.find(pointer); found != uses_.end()) {
      const Uses& uses = found->second;
      work.insert(work.end(), uses.work.begin(), uses.work.end());
      if (uses.allocating_graph) work.push_back(uses.allocating_graph);
      for (const auto& state : uses.streams)
        work.push_back(note(core_.lane_of(state->id), state->id, StreamRef{*state}));
    }
    core_.park(pointer, work);
    uses_.erase(pointer);
  }

  /// Makes the lane's work cover all that its stream has queued, even if this throws.
  static const Work& note(Lane& lane, StreamId id, StreamRef stream) {
    if (!lane.work || lane.work->is_closed()) lane.work = std::make_shared<detail::StreamWork>(id);
    lane.work->note(stream);
    return lane.work;
  }

  void wait_for_gpu() {
    ++gpu_waits_;
    const std::shared_ptr<void> end{nullptr, [this](void* /*none*/) { --gpu_waits_; }};
    detail::wait_for_whole_gpu(device_);
  }

  Device device_;
  std::size_t capacity_;
  bool is_compact_;
  unsigned capture_scopes_ = 0;
  Core core_;
  std::atomic<unsigned> gpu_waits_{0};
  std::atomic<std::size_t> probation_{first_probation};
  std::unordered_map<void*, Uses> uses_;
  detail::Captures captures_;
};

}  // namespace allocbench
