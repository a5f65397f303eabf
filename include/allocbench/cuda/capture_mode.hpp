#pragma once

#include <allocbench/cuda/error.hpp>

// While any thread captures a graph, waits, queries and allocations in every other thread are
// errors that ruin the capture, unless that thread opts out as these do.

namespace allocbench::detail {

inline void exchange_capture_mode(cudaStreamCaptureMode& mode) noexcept {
  // It fails only where CUDA cannot start, which the guarded call then reports.
  if (cudaThreadExchangeStreamCaptureMode(&mode) != cudaSuccess) cudaGetLastError();
}

/// In this scope no capture forbids a call.
class RelaxedCapture {
 public:
  RelaxedCapture() noexcept { exchange_capture_mode(mode_); }
  ~RelaxedCapture() { exchange_capture_mode(mode_); }
  RelaxedCapture(const RelaxedCapture&) = delete;
  RelaxedCapture& operator=(const RelaxedCapture&) = delete;

 private:
  cudaStreamCaptureMode mode_ = cudaStreamCaptureModeRelaxed;
};

/// In this scope other threads' captures forbid nothing. This thread's own still does, so that work
/// which a graph would leave out is still an error.
class OwnCaptureOnly {
 public:
  OwnCaptureOnly() noexcept {
    exchange_capture_mode(mode_);
    changed_ = mode_ != cudaStreamCaptureModeRelaxed;
    if (!changed_) exchange_capture_mode(mode_);
  }
  ~OwnCaptureOnly() {
    if (changed_) exchange_capture_mode(mode_);
  }
  OwnCaptureOnly(const OwnCaptureOnly&) = delete;
  OwnCaptureOnly& operator=(const OwnCaptureOnly&) = delete;

 private:
  cudaStreamCaptureMode mode_ = cudaStreamCaptureModeThreadLocal;
  bool changed_;
};

}  // namespace allocbench::detail
