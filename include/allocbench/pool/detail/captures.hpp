#pragma once

#include <algorithm>
#include <atomic>
#include <map>
#include <memory>
#include <vector>

#include <allocbench/cuda/detail/stream_calls.hpp>

// Note [Captures]
//
// Any thread may begin to capture a graph at any moment, and most questions to a capturing stream
// ruin its capture. So every pool keeps to these rules:
//
// 1. It asks its caller's stream whether it is capturing before anything else. Nobody else can
//    begin a capture on that one meanwhile. Only PoolOptions::assume_no_capture spares a Stream
//    the question, when it reuses memory outside a CaptureScope.
// 2. It never queries, names or waits for any other stream: a capture could begin between a check
//    and the call. It records an event there, which a capture survives, and looks afterwards
//    whether the event was captured. That is `try_record`. Only the legacy stream does not survive
//    it, while a blocking stream captures, so in a CaptureScope no other stream is touched at all.
// 3. It waits only for events, or by `wait_for_whole_gpu`, and makes its slow calls in a PoolCalls.
// 4. A graph keeps each block that is allocated, freed or declared in its capture, until CUDA has
//    destroyed it.

namespace allocbench::detail {

/// In this scope calls go to the pool's GPU, and no thread's capture forbids them.
struct PoolCalls {
  explicit PoolCalls(Device device) : guard(device) {}
  DeviceGuard guard;  // First, as a call from a new thread would start a context on GPU 0.
  RelaxedCapture relaxed;
};

enum class Progress { unknown, busy, done };

/// Records an event on a stream that another thread may be using. If `unknown`, it is of no use.
inline Progress try_record(std::shared_ptr<Event>& event, StreamRef stream) {
  try {
    if (is_capturing(stream)) return Progress::unknown;
    record(event, stream);
    if (is_capturing(stream)) return Progress::unknown;
    // This throws if a whole capture came and went around the recording.
    return event->is_done() ? Progress::done : Progress::busy;
  } catch (const CudaError&) {
    return Progress::unknown;
  }
}

/// A graph, with its copies, its executables and their launches.
struct Graph {
  explicit Graph(StreamId given) : id(given) {}
  bool is_alive() const noexcept {
    return !is_over || std::any_of(parts.begin(), parts.end(),
                                   [](const auto& part) { return part->is_alive(); });
  }

  StreamId id;
  std::atomic<bool> is_over{false};
  std::vector<std::shared_ptr<Graph>> parts;  ///< Where it stands for all the graphs of a scope.
  /// The streams of one capture may run side by side, so each has an id, and a cache, of its own.
  std::map<cudaStream_t, StreamId> streams;
};

/// The captures that a pool knows of. Not thread-safe.
class Captures {
 public:
  struct Capturing {
    std::shared_ptr<Graph> graph;
    StreamId stream;
  };

  /// For the caller's stream, which is capturing. Throws CaptureError if that is already ruined.
  Capturing of(StreamRef stream) {
    cudaStreamCaptureStatus status{};
    unsigned long long capture = 0;
    cudaGraph_t handle = nullptr;
    check(cudaStreamGetCaptureInfo(stream, &status, &capture, &handle), "cudaStreamGetCaptureInfo");
    if (status != cudaStreamCaptureStatusActive)
      throw CaptureError("Pool: the stream's graph capture has failed: end it, and begin again");
    if (graphs_.count(capture) == 0) {
      for (auto old = graphs_.begin(); old != graphs_.end();)
        old = old->second->is_alive() ? std::next(old) : graphs_.erase(old);
      graphs_.emplace(capture, watch(handle));
    }
    const std::shared_ptr<Graph>& graph = graphs_[capture];
    if (scope_ && (scope_->parts.empty() || scope_->parts.back() != graph))
      scope_->parts.push_back(graph);
    return {graph, graph->streams.try_emplace(stream.get(), --last_id_).first->second};
  }

  void open_scope() {
    if (scopes_ == 0) scope_ = std::make_shared<Graph>(--last_id_);
    ++scopes_;
  }
  void close_scope() noexcept {
    if (--scopes_ != 0) return;
    // A graph that the pool never met cannot be watched, so it is taken to last for ever.
    scope_->is_over = !scope_->parts.empty();
    scope_.reset();
  }
  /// Stands for whatever is captured in the open CaptureScopes. Null if there is none.
  const std::shared_ptr<Graph>& scope() const noexcept { return scope_; }

 private:
  using Share = std::shared_ptr<Graph>;

  /// CUDA ends a graph's user objects, on a thread of its own, when nothing can launch it any more.
  Share watch(cudaGraph_t handle) {
    const auto end = [](void* share) {
      (*std::unique_ptr<Share>{static_cast<Share*>(share)})->is_over = true;
    };
    Share graph = std::make_shared<Graph>(--last_id_);
    auto share = std::make_unique<Share>(graph);
    cudaUserObject_t object = nullptr;
    check(cudaUserObjectCreate(&object, share.get(), end, 1, cudaUserObjectNoDestructorSync),
          "cudaUserObjectCreate");
    [[maybe_unused]] Share* owned_by_object = share.release();
    const cudaError_t status =
        cudaGraphRetainUserObject(handle, object, 1, cudaGraphUserObjectMove);
    if (status != cudaSuccess)
      warn_if_failed(cudaUserObjectRelease(object, 1), "cudaUserObjectRelease");
    check(status, "cudaGraphRetainUserObject");
    return graph;
  }

  Share scope_;
  unsigned scopes_ = 0;
  std::map<unsigned long long, Share> graphs_;
  StreamId last_id_ = ~StreamId{0};  ///< CUDA's ids count up from zero.
};

}  // namespace allocbench::detail
