#pragma once

#include <memory>
#include <stdexcept>
#include <string>

#include <allocbench/cuda/capture_mode.hpp>
#include <allocbench/cuda/device.hpp>

namespace allocbench {

/// Unique for the life of the process, unlike a handle, which a later stream inherits.
using StreamId = unsigned long long;

namespace detail {

/// The handle behind a Stream. Tensors and pools share it, so it is valid while they need it.
struct StreamState : std::enable_shared_from_this<StreamState> {
  explicit StreamState(Device on) : device(on) {}
  ~StreamState() {
    if (handle != nullptr && !borrowed && !context.is_gone())
      warn_if_failed(cudaStreamDestroy(handle), "cudaStreamDestroy");
  }
  StreamState(const StreamState&) = delete;
  StreamState& operator=(const StreamState&) = delete;

  Device device;
  cudaStream_t handle = nullptr;
  StreamId id = 0;
  bool borrowed = false;
  ContextMark context;
};

}  // namespace detail

/// A borrowed stream: a Stream, or a raw handle. A raw handle belongs to the current device
/// unless another is named.
class StreamRef {
 public:
  StreamRef(cudaStream_t handle, Device device = Device::cuda()) noexcept
      : handle_(handle), device_(device) {}
  explicit StreamRef(detail::StreamState& state) noexcept
      : handle_(state.handle), device_(state.device), state_(&state) {}

  cudaStream_t get() const noexcept { return handle_; }
  operator cudaStream_t() const noexcept { return handle_; }
  Device device() const { return device_.has_index() ? device_ : device_.resolved(); }
  /// Null for a raw handle.
  detail::StreamState* state() const noexcept { return state_; }

  /// Whether the handle names a different stream on each device.
  bool is_default() const noexcept {
    return handle_ == nullptr || handle_ == cudaStreamLegacy || handle_ == cudaStreamPerThread;
  }

  /// Hold this around a CUDA call on the stream: it switches device only where that matters.
  [[nodiscard]] DeviceGuard scope() const {
    return DeviceGuard{is_default() ? device_ : Device::cuda()};
  }

  /// The same stream, taken to be on `device` if it did not say.
  StreamRef or_on(Device device) const noexcept {
    return device_.has_index() ? *this : StreamRef{handle_, device};
  }

  void synchronize() const {
    const auto guard = scope();
    const detail::OwnCaptureOnly harmless;
    check(cudaStreamSynchronize(handle_), "cudaStreamSynchronize");
  }

  bool is_idle() const {
    const auto guard = scope();
    const detail::OwnCaptureOnly harmless;
    return detail::is_ready(cudaStreamQuery(handle_), "cudaStreamQuery");
  }

  bool is_capturing() const {
    const auto guard = scope();
    cudaStreamCaptureStatus status = cudaStreamCaptureStatusNone;
    check(cudaStreamIsCapturing(handle_, &status), "cudaStreamIsCapturing");
    return status != cudaStreamCaptureStatusNone;
  }

  /// Throws CaptureError, naming `what`, if the stream is capturing a graph.
  void refuse_capture(const char* what) const {
    if (!is_capturing()) return;
    throw CaptureError(std::string{what} +
                       " cannot be part of a graph capture: do it before the capture begins");
  }

 private:
  cudaStream_t handle_;
  Device device_;
  detail::StreamState* state_ = nullptr;
};

/// Owns a stream. It knows its device and id, so a pool need not ask for them or record events.
class Stream : public StreamRef {
 public:
  explicit Stream(Device device = Device::cuda(), unsigned flags = cudaStreamNonBlocking)
      : Stream(create(device.resolved(), flags)) {}
  Stream(Stream&&) noexcept = default;
  Stream& operator=(Stream&&) noexcept = default;
  Stream(const Stream&) = delete;
  Stream& operator=(const Stream&) = delete;
  ~Stream() = default;

  /// Someone else's stream, which a pool then serves as fast as its own. The caller promises that
  /// `handle` outlives every tensor and allocator that it is used with. It must not be capturing.
  static Stream borrow(cudaStream_t handle, Device device = Device::cuda()) {
#ifdef CUDA_API_PER_THREAD_DEFAULT_STREAM
    if (handle == nullptr) handle = cudaStreamPerThread;
#endif
    if (handle == cudaStreamPerThread) {
      throw std::invalid_argument(
          "Stream::borrow: the per-thread stream is another stream in each thread; pass it as a "
          "raw handle");
    }
    auto state = std::make_shared<detail::StreamState>(device.resolved());
    state->borrowed = true;
    state->handle = handle == nullptr ? cudaStreamLegacy : handle;
    const StreamRef stream{*state};
    stream.refuse_capture("Stream::borrow");
    const auto guard = stream.scope();
    check(cudaStreamGetId(state->handle, &state->id), "cudaStreamGetId");
    state->context = detail::ContextMark::current();
    return Stream{std::move(state)};
  }

  StreamId id() const noexcept { return owner_->id; }

 private:
  explicit Stream(std::shared_ptr<detail::StreamState> owner)
      : StreamRef(*owner), owner_(std::move(owner)) {}

  static std::shared_ptr<detail::StreamState> create(Device device, unsigned flags) {
    const DeviceGuard guard{device};
    auto state = std::make_shared<detail::StreamState>(device);
    check(cudaStreamCreateWithFlags(&state->handle, flags), "cudaStreamCreateWithFlags");
    check(cudaStreamGetId(state->handle, &state->id), "cudaStreamGetId");
    state->context = detail::ContextMark::current();
    return state;
  }

  std::shared_ptr<detail::StreamState> owner_;
};

namespace detail {

/// Keeps a Stream's handle alive after the Stream is gone. Null for a raw handle.
inline std::shared_ptr<StreamState> share(StreamRef stream) {
  return stream.state() != nullptr ? stream.state()->shared_from_this() : nullptr;
}

}  // namespace detail
}  // namespace allocbench
