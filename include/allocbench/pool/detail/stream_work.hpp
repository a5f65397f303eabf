#pragma once

#include <algorithm>
#include <atomic>
#include <memory>
#include <optional>
#include <vector>

#include <allocbench/cuda/detail/driver.hpp>
#include <allocbench/cuda/event.hpp>
#include <allocbench/memory/allocator.hpp>
#include <allocbench/memory/whole_gpu.hpp>

namespace allocbench::detail {

/// The calls that every use of a raw handle makes, taken straight from the driver, which saves
/// the runtime's own checks. On any failure the runtime's version decides.
struct RawStreamApi {
  decltype(cuStreamIsCapturing)* is_capturing =
      driver_function<decltype(cuStreamIsCapturing)>("cuStreamIsCapturing");
  decltype(cuStreamGetId)* get_id = driver_function<decltype(cuStreamGetId)>("cuStreamGetId");
  decltype(cuEventRecord)* record = driver_function<decltype(cuEventRecord)>("cuEventRecord");

  static const RawStreamApi& get() {
    static const RawStreamApi api{};
    return api;
  }
  bool serves(StreamRef stream) const noexcept {
    return is_capturing && get_id && record && !stream.is_default();
  }
  bool is_surely_uncaptured(StreamRef stream) const noexcept {
    CUstreamCaptureStatus status{};
    return serves(stream) && is_capturing(stream, &status) == CUDA_SUCCESS &&
           status == CU_STREAM_CAPTURE_STATUS_NONE;
  }
};

/// Works in a capture too, and is the only question that does.
inline bool is_capturing(StreamRef stream) {
  return !RawStreamApi::get().is_surely_uncaptured(stream) && stream.is_capturing();
}

/// Asking a raw handle that is capturing would ruin the capture.
inline StreamId id_of(StreamRef stream) {
  if (stream.state() != nullptr) return stream.state()->id;
  StreamId id = 0;
  const RawStreamApi& api = RawStreamApi::get();
  if (api.serves(stream) && api.get_id(stream, &id) == CUDA_SUCCESS) return id;
  const auto guard = stream.scope();
  check(cudaStreamGetId(stream, &id), "cudaStreamGetId");
  return id;
}

/// The stream's id; nothing for a raw handle that is capturing.
inline std::optional<StreamId> identify(StreamRef stream) {
  if (stream.state() == nullptr && is_capturing(stream)) return std::nullopt;
  return id_of(stream);
}

/// The work that one stream, or one graph, may still do on memory that has been freed.
///
/// A Stream is kept alive and asked only when the answer is needed. A raw handle may be destroyed
/// at any moment, so it needs an event while it is in hand. Without one its work is *lost*, until
/// it comes by again or the whole GPU is awaited.
class StreamWork {
 public:
  /// No stream has this id.
  static constexpr StreamId nobody = ~StreamId{0};

  StreamWork() = default;
  explicit StreamWork(StreamId stream) : stream_(stream) {}
  /// A graph's work goes on until `destroyed` is set.
  StreamWork(StreamId graph, std::shared_ptr<const std::atomic<bool>> destroyed)
      : stream_(graph), destroyed_(std::move(destroyed)) {}

  static std::shared_ptr<StreamWork> lost() {
    auto work = std::make_shared<StreamWork>();
    work->lost_ = true;
    return work;
  }

  /// Whether all of `work` is done. If not, it is settled, so that it ends on a stream that is
  /// never idle.
  static bool poll(const std::vector<std::shared_ptr<StreamWork>>& work) {
    bool finished = true;
    for (const auto& one : work) {
      if (one->is_finished()) continue;
      one->settle();
      finished = false;
    }
    return finished;
  }

  StreamId stream() const noexcept { return stream_; }

  /// Covers what has been queued on `stream`, which is the same stream at every call.
  void note(StreamRef stream) {
    if (state_ != nullptr) return;
    lost_ = true;
    state_ = share(stream);
    covers_more_ = state_ != nullptr;
    if (state_ == nullptr) record(stream);
    lost_ = false;
  }

  /// Covers a raw handle's work with no event, which makes it lost.
  void skip() noexcept { lost_ = covers_more_ = true; }
  void stop_skipping() noexcept { covers_more_ = follows_stream(); }

  /// Whether later work on the stream is covered with no further `note`.
  bool covers_more() const noexcept { return covers_more_; }
  bool follows_stream() const noexcept { return state_ != nullptr && !closed_; }

  /// After this nobody may `note` or `skip`: later frees need another StreamWork.
  void close() noexcept {
    closed_ = true;
    covers_more_ = false;
  }
  bool is_closed() const noexcept { return closed_; }

  /// Closes, and puts an event in place of a Stream.
  void settle() {
    if (closed_ || is_beyond_reach()) return;
    if (state_ != nullptr) {
      record(StreamRef{*state_});
      if (is_beyond_reach()) return;  // Another thread began a capture just then.
      state_.reset();
    }
    close();
  }

  /// For closed work that has been awaited.
  void finish() noexcept {
    lost_ = false;
    state_.reset();
    event_.reset();
  }

  bool is_lost() const noexcept { return lost_; }
  bool is_held_by_graph() const noexcept { return destroyed_ != nullptr && !*destroyed_; }
  /// Whether it can be neither awaited nor asked about just now.
  bool is_beyond_reach() const {
    return lost_ || is_held_by_graph() || (state_ != nullptr && is_capturing(StreamRef{*state_}));
  }

  bool is_finished() const {
    if (is_beyond_reach()) return false;
    if (state_ != nullptr) return StreamRef{*state_}.is_idle();
    return !event_ || event_->is_done();
  }

  /// Makes `stream` wait for this work. False if that cannot be arranged now.
  bool order_before(StreamRef stream) {
    if (is_beyond_reach()) return false;
    if (state_ != nullptr) {
      record(StreamRef{*state_});
      if (is_beyond_reach()) return false;
    }
    if (event_) event_->order_before(stream);
    return true;
  }

  /// Blocks the host until this work is done. False if that cannot be arranged now.
  bool wait() const {
    if (is_beyond_reach()) return false;
    if (state_ != nullptr) {
      StreamRef{*state_}.synchronize();
    } else if (event_) {
      event_->synchronize();
    }
    return true;
  }

 private:
  void record(StreamRef stream) {
    if (!event_) event_ = std::make_shared<Event>(stream.device());
    const RawStreamApi& api = RawStreamApi::get();
    if (!api.serves(stream) || api.record(event_->get(), stream) != CUDA_SUCCESS)
      event_->record(stream);
  }

  bool covers_more_ = false;
  bool closed_ = false;
  bool lost_ = false;
  StreamId stream_ = nobody;
  std::shared_ptr<StreamState> state_;
  std::shared_ptr<Event> event_;
  std::shared_ptr<const std::atomic<bool>> destroyed_;
};

}  // namespace allocbench::detail
