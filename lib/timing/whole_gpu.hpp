#pragma once

#include <optional>
#include <vector>

#include <cuda.h>

#include <allocbench/cuda/event.hpp>
#include <allocbench/timing/workload.hpp>

// Ways to reach streams whose handles we do not have.

namespace allocbench::detail {

/// Orders every stream of some GPUs against one stream, without the host. At first that is only the
/// stream's own GPU.
class AllStreams {
 public:
  /// Nothing with a driver before CUDA 12.5.
  static std::optional<AllStreams> beside(StreamRef stream);

  /// Includes the streams of another GPU from now on.
  void add(Device gpu);
  /// Later work on any stream waits for what is queued on ours.
  void wait_for_stream();
  /// Later work on our stream waits for what is queued on any.
  void join_stream();

 private:
  struct Context {
    CUcontext handle;
    Event done;
  };
  explicit AllStreams(StreamRef stream) : stream_(stream), fork_(stream.device()) {}
  void add_context_of(StreamRef stream);

  StreamRef stream_;
  Event fork_;
  std::vector<Context> contexts_;
};

/// The GPUs on which anything in this process has started CUDA. The current one comes first.
std::vector<Device> gpus_in_use();

/// Waits for the whole GPU. Returns whether it was still busy, for long enough to matter to work
/// that has taken `taken_ns` so far. The host's clock decides, so one true answer may be a hiccup.
bool was_still_busy(Device device, double taken_ns);

/// Whether the operation, which has just run, returns while a GPU is still working.
/// Starts no CUDA context.
bool leaves_gpu_busy(Workload& workload, double operation_ns);

}  // namespace allocbench::detail
