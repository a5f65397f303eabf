#pragma once

#include <optional>

#include <cuda.h>

#include <allocbench/cuda/event.hpp>
#include <allocbench/timing/workload.hpp>

// Ways to reach streams whose handles we do not have.

namespace allocbench::detail {

/// Orders every stream of a GPU's context against one of them, on the GPU.
class WholeContext {
 public:
  /// Nothing with a driver before CUDA 12.5.
  static std::optional<WholeContext> of(StreamRef stream);

  /// Later work on any stream waits for what is queued on ours.
  void wait_for_stream();
  /// Later work on our stream waits for what is queued on any.
  void join_stream();

 private:
  using Call = CUresult(CUcontext, CUevent);
  WholeContext(StreamRef stream, CUcontext context, Call* wait, Call* record);

  StreamRef stream_;
  CUcontext context_;
  Call* wait_;
  Call* record_;
  Event fork_;
  Event join_;
};

/// Whether anything in this process has started CUDA on that GPU.
bool has_context(Device device);

/// Waits for the whole GPU. Returns whether it was still busy, for long enough to matter to work
/// that has taken `taken_ns` so far. The host's clock decides, so one true answer may be a hiccup.
bool was_still_busy(Device device, double taken_ns);

/// Whether the operation, which has just run, returns while the current GPU is still working.
/// Starts no CUDA context.
bool leaves_gpu_busy(Workload& workload, double operation_ns);
/// The same, for an operation that has not run yet.
bool one_call_leaves_gpu_busy(Workload& workload);

}  // namespace allocbench::detail
