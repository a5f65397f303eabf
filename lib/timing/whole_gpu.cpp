#include "whole_gpu.hpp"

#include <algorithm>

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

double time_to_synchronize() {
  const Stopwatch waited;
  check(cudaDeviceSynchronize(), "cudaDeviceSynchronize");
  return waited.nanoseconds();
}

}  // namespace

WholeContext::WholeContext(StreamRef stream, CUcontext context, Call* wait, Call* record)
    : stream_(stream),
      context_(context),
      wait_(wait),
      record_(record),
      fork_(stream.device()),
      join_(stream.device()) {}

std::optional<WholeContext> WholeContext::of(StreamRef stream) {
  static Call* const wait = function_of_12_5<Call>("cuCtxWaitEvent");
  static Call* const record = function_of_12_5<Call>("cuCtxRecordEvent");
  static auto* const get_context =
      driver_function<CUresult(CUstream, CUcontext*)>("cuStreamGetCtx");
  const auto guard = stream.scope();
  CUcontext context = nullptr;
  if (wait == nullptr || record == nullptr || get_context == nullptr ||
      get_context(stream, &context) != CUDA_SUCCESS) {
    return std::nullopt;
  }
  return WholeContext{stream, context, wait, record};
}

void WholeContext::wait_for_stream() {
  fork_.record(stream_);
  check(as_runtime_error(wait_(context_, fork_.get())), "cuCtxWaitEvent");
}

void WholeContext::join_stream() {
  check(as_runtime_error(record_(context_, join_.get())), "cuCtxRecordEvent");
  join_.order_before(stream_);
}

bool has_context(Device device) {
  auto* const get_state =
      driver_function<decltype(cuDevicePrimaryCtxGetState)>("cuDevicePrimaryCtxGetState");
  unsigned flags = 0;
  int active = 0;
  return get_state != nullptr && get_state(device.index(), &flags, &active) == CUDA_SUCCESS &&
         active != 0;
}

bool was_still_busy(Device device, double taken_ns) {
  const DeviceGuard guard{device};
  const double waited_ns = time_to_synchronize();
  const double idle_ns = time_to_synchronize();
  return waited_ns - (2 * idle_ns) > std::max(5 * microsecond, 0.02 * taken_ns);
}

bool leaves_gpu_busy(Workload& workload, double operation_ns) {
  if (Device::count() == 0) return false;
  const Device device = Device::current();
  if (!has_context(device)) return false;
  for (int confirmed = 0; was_still_busy(device, operation_ns); ++confirmed) {
    if (confirmed == 3) return true;
    if (workload.setup) workload.setup();
    synchronize(device);
    workload.run(1);
  }
  return false;
}

bool one_call_leaves_gpu_busy(Workload& workload) {
  if (Device::count() == 0) return false;
  if (workload.setup) workload.setup();
  workload.run(1);
  return leaves_gpu_busy(workload, 0);
}

}  // namespace allocbench::detail
