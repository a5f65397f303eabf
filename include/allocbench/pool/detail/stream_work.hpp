#pragma once

#include <memory>
#include <optional>

#include <allocbench/cuda/detail/driver.hpp>
#include <allocbench/cuda/event.hpp>

namespace allocbench::detail {

/// The calls that every use of a raw handle makes, taken straight from the driver, which saves
/// the runtime's own checks. On any failure the runtime's version decides.
struct RawStreamApi {
  decltype(cuStreamIsCapturing)* is_capturing =
      driver_function<decltype(cuStreamIsCapturing)>("cuStreamIsCapturing");
  decltype(cuStreamGetId)* get_id = driver_function<decltype(cuStreamGetId)>("cuStreamGetId");
  decltype(cuEventRecord)* record = driver_function<decltype(cuEventRecord)>("cuEventRecord");

  static const RawStreamApi& get() {
    static const RawStreamApi api;
    return api;
  }
  bool serves(StreamRef stream) const noexcept {
    return is_capturing && get_id && record && !stream.is_default();
  }
};

/// The stream's id; nothing for a capturing raw handle, where asking would ruin the capture.
inline std::optional<StreamId> identify(StreamRef stream) {
  if (stream.state() != nullptr) return stream.state()->id;
  StreamId id = 0;
  const RawStreamApi& api = RawStreamApi::get();
  CUstreamCaptureStatus status{};
  if (api.serves(stream) && api.is_capturing(stream, &status) == CUDA_SUCCESS &&
      status == CU_STREAM_CAPTURE_STATUS_NONE && api.get_id(stream, &id) == CUDA_SUCCESS) {
    return id;
  }
  if (stream.is_capturing()) return std::nullopt;
  const auto guard = stream.scope();
  check(cudaStreamGetId(stream, &id), "cudaStreamGetId");
  return id;
}

/// The work that one stream may still be doing on memory that it has freed.
///
/// A Stream is kept alive and asked only when the answer is needed. A raw handle may be destroyed
/// at any moment, so an event is recorded on it at once. Work that could not be tracked
/// never finishes.
class StreamWork {
 public:
  /// Covers what has been queued on `stream`, which is the same stream at every call.
  void note(StreamRef stream) {
    if (state_ == nullptr) follow(stream);
  }

  /// Whether later work on the stream is covered with no further `note`.
  bool follows_stream() const noexcept { return state_ != nullptr; }
  bool follows(StreamRef stream) const noexcept {
    return follows_stream() && state_.get() == stream.state();
  }

  /// Stops following the stream, so that a stream that is never idle still finishes this work.
  void settle() {
    if (state_ == nullptr || !can_wait()) return;
    record_on_stream();
    if (can_wait()) state_.reset();
  }

  void lose_track() noexcept { lost_ = true; }
  bool is_lost() const noexcept { return lost_; }

  bool is_finished() const {
    if (!can_wait()) return false;
    if (state_ != nullptr) return StreamRef{*state_}.is_idle();
    return !event_ || event_->is_done();
  }

  /// Makes `stream` wait for this work. False if that cannot be arranged now.
  bool order_before(StreamRef stream) {
    if (!can_wait()) return false;
    if (state_ != nullptr) {
      record_on_stream();
      if (!can_wait()) return false;  // Another thread began a capture just then.
    }
    if (event_) event_->order_before(stream);
    return true;
  }

  /// Blocks the host until this work is done. False if that cannot be arranged now.
  bool wait() const {
    if (!can_wait()) return false;
    if (state_ != nullptr) {
      StreamRef{*state_}.synchronize();
    } else if (event_) {
      event_->synchronize();
    }
    return true;
  }

 private:
  bool can_wait() const {
    return !lost_ && (state_ == nullptr || !StreamRef{*state_}.is_capturing());
  }

  void record_on_stream() {
    if (!event_) event_.emplace(state_->device);
    event_->record(StreamRef{*state_});
  }

  void follow(StreamRef stream) {
    state_ = share(stream);
    if (state_ != nullptr) return;
    if (!event_) event_.emplace(stream.device());
    const RawStreamApi& api = RawStreamApi::get();
    if (!api.serves(stream) || api.record(event_->get(), stream) != CUDA_SUCCESS)
      event_->record(stream);
  }

  std::shared_ptr<StreamState> state_;
  std::optional<Event> event_;
  bool lost_ = false;
};

}  // namespace allocbench::detail
