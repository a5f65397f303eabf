#include "whole_gpu.hpp"

#include <algorithm>
#include <utility>

#include <allocbench/cuda/detail/driver.hpp>

#include "stopwatch.hpp"

namespace allocbench::detail {
namespace {

/// A driver function that came with CUDA 12.5, or null.
template <class Function>
Function* function_of_12_5(const char* name) {
  using LookUp = CUresult(const char*, void**, int, cuuint64_t, CUdriverProcAddressQueryResult*);
  // Asked of the driver itself, because an older runtime offers only the functions that it knows.
  auto* const look_up = driver_function<LookUp>("cuGetProcAddress");
  void* address = nullptr;
  CUdriverProcAddressQueryResult found{};
  if (look_up == nullptr || look_up(name, &address, 12050, 0, &found) != CUDA_SUCCESS)
    return nullptr;
  return reinterpret_cast<Function*>(address);
}

struct ContextCalls {
  using Call = CUresult(CUcontext, CUevent);
  Call* wait = function_of_12_5<Call>("cuCtxWaitEvent");
  Call* record = function_of_12_5<Call>("cuCtxRecordEvent");
  CUresult (*of_stream)(CUstream, CUcontext*) =
      driver_function<CUresult(CUstream, CUcontext*)>("cuStreamGetCtx");
};

const ContextCalls& context_calls() {
  static const ContextCalls calls;
  return calls;
}

bool has_context(Device device) {
  auto* const get_state =
      driver_function<decltype(cuDevicePrimaryCtxGetState)>("cuDevicePrimaryCtxGetState");
  unsigned flags = 0;
  int active = 0;
  return get_state != nullptr && get_state(device.index(), &flags, &active) == CUDA_SUCCESS &&
         active != 0;
}

double time_to_synchronize() {
  const Stopwatch waited;
  check(cudaDeviceSynchronize(), "cudaDeviceSynchronize");
  return waited.nanoseconds();
}

}  // namespace

std::optional<AllStreams> AllStreams::beside(StreamRef stream) {
  if (context_calls().wait == nullptr || context_calls().record == nullptr) return std::nullopt;
  AllStreams all{stream};
  all.add_context_of(stream);
  return all;
}

void AllStreams::add(Device gpu) { add_context_of({cudaStreamLegacy, gpu}); }

void AllStreams::add_context_of(StreamRef stream) {
  const DeviceGuard guard{stream.device()};
  Event done{stream.device()};
  CUcontext context = nullptr;
  check(as_runtime_error(context_calls().of_stream(stream, &context)), "cuStreamGetCtx");
  contexts_.push_back({context, std::move(done)});
}

void AllStreams::wait_for_stream() {
  fork_.record(stream_);
  for (const Context& context : contexts_)
    check(as_runtime_error(context_calls().wait(context.handle, fork_.get())), "cuCtxWaitEvent");
}

void AllStreams::join_stream() {
  for (const auto& [context, done] : contexts_) {
    check(as_runtime_error(context_calls().record(context, done.get())), "cuCtxRecordEvent");
    done.order_before(stream_);
  }
}

std::vector<Device> gpus_in_use() {
  std::vector<Device> gpus;
  for (int index = 0; index < Device::count(); ++index) {
    const Device gpu = Device::cuda(index);
    if (has_context(gpu)) gpus.insert(gpu == Device::current() ? gpus.begin() : gpus.end(), gpu);
  }
  return gpus;
}

bool was_still_busy(Device device, double taken_ns) {
  const DeviceGuard guard{device};
  const double waited_ns = time_to_synchronize();
  const double idle_ns = time_to_synchronize();
  return waited_ns - (2 * idle_ns) > std::max(5 * microsecond, 0.02 * taken_ns);
}

bool leaves_gpu_busy(Workload& workload, double operation_ns) {
  const std::vector<Device> gpus = gpus_in_use();
  const auto is_busy = [&](Device gpu) { return was_still_busy(gpu, operation_ns); };
  const Stopwatch wall;
  for (int confirmed = 0; std::any_of(gpus.begin(), gpus.end(), is_busy); ++confirmed) {
    if (confirmed == 3 || wall.nanoseconds() > 100 * millisecond) return true;
    if (workload.setup) workload.setup();
    for (const Device gpu : gpus) synchronize(gpu);
    workload.run(1);
  }
  return false;
}

}  // namespace allocbench::detail
