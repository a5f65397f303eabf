// The rules of graph capture. A captured graph can be destroyed, but not launched.

#include <algorithm>

#include "state.hpp"

namespace fake_cuda {

void invalidate(Capture& capture, cudaError_t error) {
  capture.invalidated = true;
  throw Refusal{error};
}

void forbid_capture(const Stream& stream) {
  check_implicit_capture(stream, /*invalidates=*/true);
  if (stream.capture != nullptr) invalidate(*stream.capture, cudaErrorStreamCaptureUnsupported);
}

void unsafe_call() {
  const ThreadState& thread = this_thread();
  if (thread.capture_mode == cudaStreamCaptureModeRelaxed) return;
  for (const auto& capture : state().captures) {
    const bool forbids = capture->thread == thread.id
                             ? capture->mode != cudaStreamCaptureModeRelaxed
                             : capture->mode == cudaStreamCaptureModeGlobal &&
                                   thread.capture_mode == cudaStreamCaptureModeGlobal;
    if (forbids) invalidate(*capture, cudaErrorStreamCaptureUnsupported);
  }
}

void check_implicit_capture(const Stream& stream, bool invalidates) {
  if (stream.kind != Stream::Kind::legacy) return;
  for (const auto& capture : state().captures) {
    const Stream& origin = *capture->origin;
    if (origin.device != stream.device || origin.kind != Stream::Kind::blocking) continue;
    capture->invalidated |= invalidates;
    throw Refusal{cudaErrorStreamCaptureImplicit};
  }
}

cudaStreamCaptureStatus capture_status(cudaStream_t handle) {
  const StreamPtr stream = find_stream(handle);
  check_implicit_capture(*stream, /*invalidates=*/false);
  if (stream->capture == nullptr) return cudaStreamCaptureStatusNone;
  return stream->capture->invalidated ? cudaStreamCaptureStatusInvalidated
                                      : cudaStreamCaptureStatusActive;
}

void end_capture(Capture& capture) {
  capture.ended = true;
  for (const StreamPtr& stream : capture.streams) stream->capture.reset();
  capture.streams.clear();
  auto& captures = state().captures;
  captures.erase(std::find_if(captures.begin(), captures.end(),
                              [&](const auto& entry) { return entry.get() == &capture; }));
}

}  // namespace fake_cuda

using namespace fake_cuda;

cudaError_t cudaStreamBeginCapture(cudaStream_t handle, cudaStreamCaptureMode mode) {
  return entry_point(__func__, [&] {
    const StreamPtr stream = find_stream(handle);
    require(stream->kind != Stream::Kind::legacy, cudaErrorStreamCaptureUnsupported);
    require(stream->capture == nullptr, cudaErrorIllegalState);
    stream->capture = std::make_shared<Capture>();
    stream->capture->thread = this_thread().id;
    stream->capture->mode = mode;
    stream->capture->origin = stream.get();
    stream->capture->streams = {stream};
    state().captures.push_back(stream->capture);
  });
}

cudaError_t cudaStreamEndCapture(cudaStream_t handle, cudaGraph_t* graph) {
  return entry_point(__func__, [&] {
    *graph = nullptr;
    const StreamPtr stream = find_stream(handle);
    const std::shared_ptr<Capture> capture = stream->capture;
    require(capture != nullptr, cudaErrorIllegalState);
    require(capture->origin == stream.get(), cudaErrorStreamCaptureUnmatched);
    end_capture(*capture);
    require(!capture->invalidated, cudaErrorStreamCaptureInvalidated);
    require(capture->unjoined.empty(), cudaErrorStreamCaptureUnjoined);
    *graph = new_handle<cudaGraph_t>();
  });
}

cudaError_t cudaGraphDestroy(cudaGraph_t graph) {
  return entry_point(__func__, [&] { require(graph != nullptr); });
}

cudaError_t cudaStreamIsCapturing(cudaStream_t handle, cudaStreamCaptureStatus* status) {
  return entry_point(__func__, [&] { *status = capture_status(handle); });
}

cudaError_t cudaThreadExchangeStreamCaptureMode(cudaStreamCaptureMode* mode) {
  return entry_point(__func__, [&] { std::swap(*mode, this_thread().capture_mode); });
}
