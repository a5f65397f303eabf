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
    check(cudaGraphGetNodes(graph_, nullptr, &nodes), "cudaGraphGetNodes");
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

}  // namespace

void refuse_uncapturable(StreamRef stream, StreamRef origin) {
  if (stream.get() == nullptr || stream.get() == cudaStreamLegacy)
    throw CaptureRefused("CUDA cannot capture the default stream");
  if (stream.device() != origin.device()) throw CaptureRefused("it uses another GPU");
}

GpuTimer::Work capture_graph(StreamRef stream, const GpuTimer::Work& work) {
  refuse_uncapturable(stream, stream);
  const DeviceGuard guard{stream.device()};
  // In this mode a call that a replay would leave out, such as cudaMalloc, spoils the capture.
  check(cudaStreamBeginCapture(stream, cudaStreamCaptureModeThreadLocal), "cudaStreamBeginCapture");
  std::optional<std::string> problem;
  try {
    work();
    check(cudaGetLastError(), "a CUDA call");
  } catch (const std::exception& error) {
    problem = error.what();
  } catch (...) {
    problem = "the operation threw";
  }
  cudaGraph_t captured = nullptr;
  const cudaError_t status = cudaStreamEndCapture(stream, &captured);
  const auto graph = std::make_shared<Graph>(captured);
  cudaGetLastError();
  if (problem) throw CaptureRefused(*problem);
  if (status != cudaSuccess) throw CaptureRefused(cudaGetErrorString(status));
  if (graph->is_empty()) throw CaptureRefused("it queues no work on its streams");
  return [graph, stream] { graph->launch(stream); };
}

}  // namespace allocbench::detail
