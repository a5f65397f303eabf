#pragma once

#include <atomic>
#include <map>
#include <memory>

#include <allocbench/pool/detail/stream_work.hpp>

namespace allocbench::detail {

/// The graphs whose captures a pool has taken part in. Not thread-safe.
class Captures {
 public:
  struct Capturing {
    /// Goes on until the graph, its copies and its executables are destroyed and have run.
    std::shared_ptr<StreamWork> graph;
    /// The streams of one capture may run side by side, so each has a lane of its own.
    StreamId lane;
  };

  /// For a stream that is capturing. Throws CaptureError if the capture is already ruined.
  Capturing of(StreamRef stream) {
    cudaStreamCaptureStatus status{};
    unsigned long long id = 0;
    cudaGraph_t graph = nullptr;
    const auto guard = stream.scope();
    check(cudaStreamGetCaptureInfo(stream, &status, &id, &graph), "cudaStreamGetCaptureInfo");
    if (status != cudaStreamCaptureStatusActive)
      throw CaptureError("Pool: the stream's graph capture has failed: end it, and begin again");
    auto found = graphs_.find(id);
    if (found == graphs_.end()) {
      for (auto old = graphs_.begin(); old != graphs_.end();)
        old = old->second.work->is_held_by_graph() ? std::next(old) : graphs_.erase(old);
      auto work = std::make_shared<StreamWork>(--last_id_, watch(graph));
      found = graphs_.emplace(id, Graph{std::move(work)}).first;
    }
    const auto [lane, is_new] = found->second.lanes.try_emplace(stream.get());
    if (is_new) lane->second = --last_id_;
    return {found->second.work, lane->second};
  }

 private:
  using Flag = std::shared_ptr<std::atomic<bool>>;
  struct Graph {
    std::shared_ptr<StreamWork> work;
    std::map<cudaStream_t, StreamId> lanes{};
  };

  /// A flag that CUDA sets, on a thread of its own, when nothing can launch the graph any more.
  static Flag watch(cudaGraph_t graph) {
    Flag destroyed = std::make_shared<std::atomic<bool>>(false);
    auto share = std::make_unique<Flag>(destroyed);
    cudaUserObject_t object = nullptr;
    check(cudaUserObjectCreate(&object, share.get(), &set, 1, cudaUserObjectNoDestructorSync),
          "cudaUserObjectCreate");
    [[maybe_unused]] Flag* owned_by_object = share.release();
    const cudaError_t status = cudaGraphRetainUserObject(graph, object, 1, cudaGraphUserObjectMove);
    if (status != cudaSuccess)
      warn_if_failed(cudaUserObjectRelease(object, 1), "cudaUserObjectRelease");
    check(status, "cudaGraphRetainUserObject");
    return destroyed;
  }

  static void CUDART_CB set(void* share) {
    **std::unique_ptr<Flag>{static_cast<Flag*>(share)} = true;
  }

  std::map<unsigned long long, Graph> graphs_;
  StreamId last_id_ = StreamWork::nobody;  ///< Streams count up from zero.
};

}  // namespace allocbench::detail
