#pragma once

#include <algorithm>
#include <atomic>
#include <mutex>
#include <unordered_map>
#include <vector>

#include <allocbench/memory/whole_gpu.hpp>
#include <allocbench/pool/detail/device_backing.hpp>
#include <allocbench/pool/detail/pool_core.hpp>
#include <allocbench/pool/detail/stream_work.hpp>

// How the pool works
//
// Its memory is one range of addresses, which grows by *chunks* from the driver (Backing,
// Reservation). A Heap cuts that into *blocks*, and merges them again. A free block is in one of
// three places (FreeMemory):
//
//   a stream's *cache*   that stream may reuse it at once, since a stream runs in order
//   *waiting*            several streams, or a graph, may still use it
//   *idle*               anyone may
//
// The first two have *work* (StreamWork), which says when the GPU is done with the block. A hit in
// the caller's cache asks whether the stream is capturing, and takes a spin lock. A miss climbs the
// ladder in PoolCore::refill: other free memory, growth, stitching, waiting. This file turns the
// caller's streams into those terms. The subtle rules have a note each: [Captures] in captures.hpp,
// [Stitching] in stitching.hpp, [Device resets] in pool_core.hpp, and two here.
//
// Note [Raw handles]
//
// A Stream is kept alive, so it can be asked about its work when another wants its memory. A raw
// handle may be destroyed at any moment, and a new stream may inherit it. So it is known by its id,
// and each free records an event. Once no other stream has wanted its memory for a while, the
// handle is *steady*: the events stop, and its work is untracked until it comes by again.
//
// Note [Per-stream pools]
//
// PyTorch and CuPy give a freed block only to the stream that had it, and programs rely on that:
// FSDP2 frees what another stream still reads, and orders the two later. Nobody tells us of that
// stream. So here the work of every cache is untracked, and no block changes streams, and no alias
// is unmapped, without a wait for the whole GPU. That wait could deadlock with a kernel that waits
// for the host, such as NCCL's. So it is made only where those allocators wait too, on running out
// and on trimming, and for memory that no living stream could reuse.

namespace allocbench {

/// A stream-ordered, thread-safe pool of device memory that grows on demand. When it cannot grow,
/// it stitches free pages together, so it runs out only when they are too few.
///
/// Reusing memory on the Stream that freed it makes one quick CUDA call, to ask whether it is
/// capturing. Raw handles are as safe, at the price of a few more. What is allocated or freed in a
/// graph capture is kept for that graph until it is destroyed. After cudaDeviceReset the pool
/// starts again empty.
class Pool {
 public:
  /// Announces captures, so that they can reuse what their streams freed before them. While one
  /// lives, the pool touches no stream but its caller's, and ignores `assume_no_capture`. Make it
  /// before the capture begins.
  class CaptureScope {
   public:
    explicit CaptureScope(Pool& pool) : pool_(pool) {
      const SlowPath slow{pool};
      if (!pool.captures_.scope()) pool.core_.memory().stop_following();
      pool.captures_.open_scope();
    }
    ~CaptureScope() {
      const Lock lock{pool_.core_.lock()};
      pool_.captures_.close_scope();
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
    if (core_.is_lost()) return;
    detail::warn_if_throws("destroying a Pool", [this] {
      const SlowPath slow{*this};
      core_.drain([this] { wait_for_gpu(); });
      if (!core_.is_all_idle()) wait_for_gpu();
    });
  }

  /// `alignment` is a power of two up to 2 MiB. Zero bytes give a null pointer.
  /// Throws OutOfMemory, or CaptureError if the stream's capture has already failed.
  void* allocate(StreamRef stream, std::size_t bytes, std::size_t alignment = default_alignment) {
    detail::check_request("Pool", bytes, alignment, detail::page_bytes);
    if (bytes == 0) return nullptr;
    if (stream.state() == nullptr) return allocate_raw(stream.or_on(device_), bytes, alignment);
    if (may_use_cache(stream)) {
      const Lock lock{core_.lock()};
      if (Cache* cache = cache_outside_scope(stream.state()->id)) {
        if (void* pointer = core_.reuse(*cache, bytes, alignment)) return pointer;
      }
    }
    return allocate_slowly(stream, bytes, alignment);
  }

  /// A double free or a foreign pointer is reported on standard error, counted and ignored.
  void deallocate(StreamRef stream, void* pointer, std::size_t /*bytes*/ = 0,
                  std::size_t /*alignment*/ = default_alignment) noexcept {
    if (pointer == nullptr) return;
    const detail::StreamState* state = stream.state();
    const bool is_freed = state != nullptr ? may_use_cache(stream) && try_free(state->id, pointer)
                                           : try_free_raw(stream, pointer);
    if (!is_freed) deallocate_slowly(stream.or_on(device_), pointer);
  }

  /// Frees a block without touching its stream, which may have been destroyed. The stream `user`
  /// may reuse it once `other_users`, which are alive, have finished what they have queued. Any
  /// other must wait for the whole GPU. In a CaptureScope, the scope's graphs keep the block.
  void abandon(void* pointer, std::optional<StreamId> user = std::nullopt,
               const std::vector<StreamRef>& other_users = {}) noexcept {
    if (pointer == nullptr || (user && other_users.empty() && try_free(*user, pointer))) return;
    detail::warn_if_throws("Pool::abandon", [&, this] {
      const SlowPath slow{*this};
      Works work;
      if (captures_.scope()) work.push_back(Work::of(captures_.scope()));
      for (const StreamRef other : other_users)
        work.push_back(Work::so_far_on(other.or_on(device_)));
      if (!user) {
        work.push_back(Work::untracked());
        return free_after(work, pointer);
      }
      Cache& cache = core_.cache_of(*user);
      if (!is_followed(cache)) skip_events(cache, *user);
      free_after(work, pointer, &cache);
    });
  }

  /// Declares that `stream` uses a live block too: once freed, the block is not reused until that
  /// work is done. A Stream is covered up to the free. A raw handle is covered up to this call,
  /// so queue its work first. A stream that is capturing keeps the block for its graph.
  void record_use(void* pointer, StreamRef stream) {
    if (pointer == nullptr) return;
    stream = stream.or_on(device_);
    const std::optional<StreamId> id = id_unless_capturing(stream);
    const SlowPath slow{*this};
    if (!core_.make_special(pointer)) {
      throw std::invalid_argument(
          "Pool::record_use: the pointer is not the start of a live block of this pool");
    }
    Uses& uses = uses_[pointer];
    if (stream.state() != nullptr) uses.streams[stream.state()->id] = detail::share(stream);
    if (id && stream.state() != nullptr) return;
    const Work::Pointer work =
        id ? work_of_user(*id, stream) : Work::of(captures_.of(stream).graph);
    uses.work[work->stream()] = work;
  }

  /// Waits for the streams that freed memory, then gives unused pages back to the driver. Other
  /// threads can allocate and free meanwhile.
  void trim() {
    const SlowPath slow{*this};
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
  /// False if it grows by cudaMalloc: by PoolOptions::map_pages, or because the GPU cannot map.
  bool maps_pages() {
    const Lock lock{core_.lock()};
    return core_.can_stitch();
  }

 private:
  using Work = detail::StreamWork;
  using Core = detail::PoolCore<Work>;
  using Cache = Core::Cache;
  using Works = Core::Works;
  using Lock = std::lock_guard<detail::SpinLock>;

  struct SlowPath {
    explicit SlowPath(Pool& pool) : calls(pool.device_), lock(pool.core_.lock()) {
      if (pool.core_.is_lost()) pool.restart();
    }
    detail::PoolCalls calls;
    Lock lock;
  };

  /// Who uses a special block, besides the stream that will free it.
  struct Uses {
    std::optional<StreamId> allocating_graph;
    std::map<StreamId, std::shared_ptr<detail::StreamState>> streams;
    std::map<StreamId, Work::Pointer> work;  ///< A stream's later work covers its earlier.
  };
  struct RawStream {
    cudaStream_t handle;
    StreamId id;
  };

  /// The frees in a row that make a raw handle steady, at first and at most.
  static constexpr std::size_t first_probation = 256;
  static constexpr std::size_t longest_probation = first_probation << 16;

  Pool(Device device, PoolOptions options, std::size_t capacity)
      : device_(device),
        capacity_(capacity),
        options_(options),
        core_("Pool", detail::make_device_backing(device, capacity, options.map_pages), options) {
    set_limit(options.limit_bytes);
  }

  void restart() {
    core_.restart(detail::make_device_backing(device_, capacity_, options_.map_pages));
    uses_.clear();
    id_of_handle_.clear();
  }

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

  /// Whether a Stream is known not to be capturing. The legacy stream never is, but its handle
  /// outlasts a device reset, which its cache does not.
  bool may_use_cache(StreamRef stream) const noexcept {
    if (options_.assume_no_capture) return true;
    return stream.is_default() ? !stream.state()->context.is_gone()
                               : detail::StreamApi::get().is_surely_uncaptured(stream);
  }

  Cache* cache_outside_scope(StreamId id) noexcept {
    return captures_.scope() ? nullptr : core_.memory().find_cache(id);
  }

  /// Frees into a cache whose work needs no call to cover the block.
  bool try_free(StreamId id, void* pointer) noexcept {
    const Lock lock{core_.lock()};
    Cache* cache = cache_outside_scope(id);
    return cache != nullptr && cache->work && cache->work->covers_more() &&
           core_.try_free(*cache, pointer);
  }

  [[gnu::noinline]] void* allocate_raw(StreamRef stream, std::size_t bytes, std::size_t alignment) {
    if (const auto id = id_unless_capturing(stream)) {
      const Lock lock{core_.lock()};
      if (Cache* cache = core_.memory().find_cache(*id)) {
        if (void* pointer = core_.reuse(*cache, bytes, alignment)) return pointer;
      }
    }
    return allocate_slowly(stream, bytes, alignment);
  }

  /// Does not ask for the stream's id. If a new stream has inherited the handle, the cache is a
  /// dead stream's. Its work is untracked for good, so the wait for it covers the new stream too.
  [[gnu::noinline]] bool try_free_raw(StreamRef stream, void* pointer) noexcept {
    const RawStream last = last_raw_stream();
    return last.handle == stream.get() && detail::StreamApi::get().is_surely_uncaptured(stream) &&
           try_free(last.id, pointer);
  }

  [[gnu::noinline]] void* allocate_slowly(StreamRef stream, std::size_t bytes,
                                          std::size_t alignment) {
    // A per-stream pool has no other call for it, so CuPy can allocate beside a blocking capture.
    const bool is_spared =
        options_.per_stream && stream.state() != nullptr && detail::is_legacy(stream);
    const std::optional<StreamId> id = is_spared ? stream.state()->id : id_unless_capturing(stream);
    const SlowPath slow{*this};
    // Skipping events has cost a stall, so streams must prove themselves for longer.
    const auto stall = [this] {
      wait_for_gpu();
      probation_ = std::min(4 * probation_, longest_probation);
    };
    Core::Requester requester{id.value_or(0), stall};
    if (id) {
      if (options_.per_stream) keep_cache(*id, stream);
      requester.order = [&stream](Work& work) { return work.order_before(stream); };
      requester.cover = [&, this](Cache& cache) {
        detail::warn_if_throws("Pool::allocate", [&, this] { cover(cache, *id, stream, false); });
      };
      return core_.refill(requester, bytes, alignment);
    }
    const detail::Captures::Capturing capturing = captures_.of(stream);
    requester.id = capturing.stream;
    requester.graph = Work::of(capturing.graph);
    if (stream.state() != nullptr) requester.id_outside_capture = stream.state()->id;
    void* pointer = core_.refill(requester, bytes, alignment);
    core_.make_special(pointer);
    uses_[pointer] = {capturing.graph->id, {}, {{capturing.graph->id, requester.graph}}};
    return pointer;
  }

  [[gnu::noinline]] void deallocate_slowly(StreamRef stream, void* pointer) noexcept {
    // A tensor may outlast a device reset, as at the end of `main`. Its block went with its Stream.
    if (stream.state() != nullptr && !stream.is_default() && stream.state()->context.is_gone())
      return;
    const bool freed = detail::warn_if_throws("Pool::deallocate", [&, this] {
      const std::optional<StreamId> id = id_unless_capturing(stream);
      const auto free_into = [&, this](Cache& cache) {
        cover(cache, *id, stream, !options_.compact && ++cache.undisturbed_frees > probation_);
        free_after({}, pointer, &cache);
      };
      if (id) {
        // To record a cache's event again needs no PoolCalls, which would cost as much.
        const Lock lock{core_.lock()};
        Cache* cache = core_.memory().find_cache(*id);
        if (cache != nullptr && cache->work && !cache->work->is_sealed() &&
            uses_.count(pointer) == 0 && !captures_.scope())
          return free_into(*cache);
      }
      const SlowPath slow{*this};
      id ? free_into(core_.cache_of(*id)) : free_in_capture(stream, pointer);
    });
    if (!freed) abandon(pointer);
  }

  void free_in_capture(StreamRef stream, void* pointer) {
    const detail::Captures::Capturing capturing = captures_.of(stream);
    const Work::Pointer graph = Work::of(capturing.graph);
    const auto uses = uses_.find(pointer);
    // What the stream queued on an older block, before the capture, cannot be asked about now.
    if (uses == uses_.end() || uses->second.allocating_graph != graph->stream())
      return free_after({graph, Work::untracked()}, pointer);
    if (uses->second.work.size() + uses->second.streams.size() > 1) return free_after({}, pointer);
    uses_.erase(uses);
    core_.free(core_.cache_of(capturing.stream, graph), pointer);
  }

  /// Frees a block that must wait for `work`, for its declared users and for the cache's stream.
  void free_after(Works work, void* pointer, Cache* cache = nullptr) {
    const auto found = uses_.find(pointer);
    if (cache != nullptr && work.empty() && found == uses_.end())
      return core_.free(*cache, pointer);
    if (cache != nullptr) work.push_back(cache->work);
    if (found != uses_.end()) {
      for (const auto& [id, earlier] : found->second.work) work.push_back(earlier);
      for (const auto& [id, state] : found->second.streams)
        work.push_back(work_of_user(id, StreamRef{*state}));
    }
    core_.free_after(work, pointer);
    uses_.erase(pointer);
  }

  /// Keeps a stream's cache for it, until another stream inherits its handle.
  void keep_cache(StreamId id, StreamRef stream) {
    if (!stream.is_default()) {
      StreamId& last = id_of_handle_.try_emplace(stream, id).first->second;
      core_.cache_of(std::exchange(last, id)).is_kept = false;
    }
    core_.cache_of(id).is_kept = true;
  }

  /// Makes the cache's work cover all that the caller's stream has queued, even if this throws. A
  /// raw handle gets no event if it is steady, or while the whole GPU is awaited, which would hold
  /// the recording up.
  void cover(Cache& cache, StreamId id, StreamRef stream, bool is_steady) {
    const bool is_raw = stream.state() == nullptr && !is_followed(cache);
    if (options_.per_stream || (is_raw && (is_steady || gpu_waits_ != 0)))
      return skip_events(cache, id);
    note(cache.work, id, stream);
    if (captures_.scope()) cache.work->seal(/*is_callers=*/true);
  }

  /// A declared user's work so far. Blocks share its cache's, and so one event, if that is tracked.
  Work::Pointer work_of_user(StreamId id, StreamRef stream) {
    return options_.per_stream ? Work::so_far_on(stream)
                               : note(core_.cache_of(id).work, id, stream);
  }

  const Work::Pointer& note(Work::Pointer& work, StreamId id, StreamRef stream) const {
    if (!work || work->is_sealed()) work = std::make_shared<Work>(id);
    work->note(stream, &captures_);
    return work;
  }

  static bool is_followed(const Cache& cache) noexcept {
    return cache.work && cache.work->is_followed();
  }

  static void skip_events(Cache& cache, StreamId id) {
    // Waiting blocks and aliases may share the cache's work, and keep their event.
    if (!cache.work || cache.work->is_sealed() || !cache.work->is_untracked())
      cache.work = std::make_shared<Work>(id);
    cache.work->skip_events();
  }

  void wait_for_gpu() {
    ++gpu_waits_;
    const detail::ScopeExit end{[this] { --gpu_waits_; }};
    detail::wait_for_whole_gpu(device_);
  }

  Device device_;
  std::size_t capacity_;
  PoolOptions options_;
  detail::Captures captures_;
  Core core_;
  std::atomic<unsigned> gpu_waits_{0};
  std::atomic<std::size_t> probation_{first_probation};
  std::unordered_map<void*, Uses> uses_;
  std::unordered_map<cudaStream_t, StreamId> id_of_handle_;
};

}  // namespace allocbench
