#include "graph.hpp"

#include <memory>
#include <optional>
#include <string>

namespace allocbench::detail {
namespace {

class Graph {
 public:
  explicit Graph(cudaGraph_t graph) noexcept : graph_(graph) {}
  ~Graph() {
    if (executable_ != nullptr)
      warn_if_failed(cudaGraphExecDestroy(executable_), "cudaGraphExecDestroy");
    if (graph_ != nullptr) warn_if_failed(cudaGraphDestroy(graph_), "cudaGraphDestroy");
  }
  Graph(const Graph&) = delete;
  Graph& operator=(const Graph&) = delete;

  bool is_empty() const {
    std::size_t nodes = 0;
    if (graph_ != nullptr) check(cudaGraphGetNodes(graph_, nullptr, &nodes), "cudaGraphGetNodes");
    return nodes == 0;
  }

  void launch(StreamRef stream) {
    const DeviceGuard guard{stream.device()};
    // Without the flag, a graph that allocates more than it frees could be launched only once.
    if (executable_ == nullptr) {
      check(cudaGraphInstantiateWithFlags(&executable_, graph_,
                                          cudaGraphInstantiateFlagAutoFreeOnLaunch),
            "cudaGraphInstantiate");
    }
    check(cudaGraphLaunch(executable_, stream), "cudaGraphLaunch");
  }

 private:
  cudaGraph_t graph_;
  cudaGraphExec_t executable_ = nullptr;
};

/// In this mode a call that a replay would leave out, such as cudaMalloc, spoils the capture.
void begin_capture(StreamRef stream) {
  check(cudaStreamBeginCapture(stream, cudaStreamCaptureModeThreadLocal), "cudaStreamBeginCapture");
}

/// Null if CUDA cannot copy it, as when it allocates.
cudaGraph_t copy_of(cudaGraph_t graph) {
  cudaGraph_t copy = nullptr;
  return cudaGraphClone(&copy, graph) == cudaSuccess ? copy : nullptr;
}

}  // namespace

void refuse_uncapturable(StreamRef stream, StreamRef origin) {
  if (stream.get() == nullptr || stream.get() == cudaStreamLegacy)
    throw CaptureRefused("CUDA cannot capture the default stream");
  if (stream.device() != origin.device()) throw CaptureRefused("it uses another GPU");
}

GpuTimer::Work capture_graph(StreamRef stream, const GpuTimer::Work& work,
                             const LibraryCapture& library) {
  refuse_uncapturable(stream, stream);
  const DeviceGuard guard{stream.device()};
  library.begin ? library.begin() : begin_capture(stream);
  cudaStreamCaptureStatus state{};
  cudaGraph_t growing = nullptr;
  check(cudaStreamGetCaptureInfo(stream, &state, nullptr, &growing), "cudaStreamGetCaptureInfo");
  std::optional<std::string> problem;
  try {
    work();
    check(cudaGetLastError(), "a CUDA call");
  } catch (const std::exception& error) {
    problem = error.what();
  } catch (...) {
    problem = "the operation threw";
  }
  Graph copy{copy_of(growing)};  // Ending a spoiled capture destroys its graph.
  cudaGraph_t captured = nullptr;
  const cudaError_t status = cudaStreamEndCapture(stream, &captured);
  const auto graph = std::make_shared<Graph>(captured);
  cudaGetLastError();
  if (library.end) {
    // After a capture that fails in its own hands, PyTorch cannot draw random numbers again.
    begin_capture(stream);
    library.end();
  }
  if (problem || status != cudaSuccess) {
    if (Graph& part = captured != nullptr ? *graph : copy; !part.is_empty()) part.launch(stream);
    throw CaptureRefused(problem.value_or(cudaGetErrorString(status)));
  }
  if (graph->is_empty()) throw CaptureRefused("it queues no work on its streams");
  return [graph, stream] { graph->launch(stream); };
}

}  // namespace allocbench::detail
