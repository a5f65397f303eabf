#pragma once

#include <utility>

#include <allocbench/cuda/stream.hpp>

namespace allocbench::conformance {

/// Captures a graph in CUDA's strictest mode, only to learn whether the capture survives.
class ScopedCapture {
 public:
  explicit ScopedCapture(cudaStream_t stream) : stream_(stream) {
    check(cudaStreamBeginCapture(stream, cudaStreamCaptureModeGlobal), "cudaStreamBeginCapture");
  }
  ~ScopedCapture() { end(); }
  ScopedCapture(const ScopedCapture&) = delete;
  ScopedCapture& operator=(const ScopedCapture&) = delete;

  /// Ends the capture and discards the graph. Returns whether the capture was still valid.
  bool end() noexcept {
    if (std::exchange(ended_, true)) return valid_;
    cudaGraph_t graph = nullptr;
    valid_ = cudaStreamEndCapture(stream_, &graph) == cudaSuccess;
    if (!valid_) cudaGetLastError();
    if (graph != nullptr) warn_if_failed(cudaGraphDestroy(graph), "cudaGraphDestroy");
    return valid_;
  }

 private:
  cudaStream_t stream_;
  bool ended_ = false;
  bool valid_ = false;
};

}  // namespace allocbench::conformance
