// allocbench.timing._sampler: the RowTimer, for Python callables. _sampler.pyi has the signatures.

#include <cmath>
#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include <nanobind/nanobind.h>
#include <nanobind/stl/map.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/pair.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>

#include "machine/machine.hpp"
#include "python_timer.hpp"
#include "timing/row_timer.hpp"
#include "timing/whole_gpu.hpp"

namespace allocbench::detail {
namespace {

namespace nb = nanobind;
using GpuAndHandle = std::pair<int, std::uintptr_t>;

Turns& turns() {
  static Turns only;
  return only;
}

template <class T>
T field(nb::handle job, const char* name) {
  return nb::cast<T>(job.attr(name));
}

std::function<void()> callback(nb::handle job, const char* name) {
  const nb::object function = job.attr(name);
  if (function.is_none()) return nullptr;
  return [function] { function(); };
}

std::vector<StreamRef> streams_of(nb::handle job) {
  std::vector<StreamRef> streams;
  for (const auto& [gpu, handle] : field<std::vector<GpuAndHandle>>(job, "streams"))
    streams.emplace_back(reinterpret_cast<cudaStream_t>(handle), Device::cuda(gpu));
  return streams;
}

Workload workload_of(nb::handle job) {
  Workload workload{[] {}};
  workload.run = [operation = nb::object{job.attr("operation")}](std::size_t count) {
    for (; count != 0; --count) {
      // A function that is written in C never looks for Ctrl-C itself.
      if (PyErr_CheckSignals() != 0) throw nb::python_error{};
      operation();
    }
  };
  for (const Clock clock : all_clocks) {
    if (field<std::string>(job, "clock") == name(clock)) workload.clock = clock;
  }
  workload.setup = callback(job, "setup");
  workload.poison = callback(job, "poison");
  workload.batch = field<std::size_t>(job, "batch");
  workload.items = field<std::size_t>(job, "items");
  workload.bytes = field<std::size_t>(job, "bytes");
  workload.gated = field<bool>(job, "gated");
  workload.capture = field<bool>(job, "capture") ? Capture::always : Capture::on_request;
  workload.note = field<std::string>(job, "note");
  return workload;
}

nb::dict as_dict(const Result& result, const Measurement& measurement) {
  std::map<std::string, std::optional<double>> noises;
  for (const Clock clock : all_clocks) {
    if (measurement[clock].size() != 0) noises[name(clock)] = measurement[clock].noise();
  }
  nb::dict fields;
  fields["clock"] = name(result.facts.clock);
  fields["cache"] = name(result.facts.cache);
  fields["notes"] = result.facts.texts();
  fields["counters"] = result.counters;
  fields["noises"] = noises;
  return fields;
}

nb::dict sample(nb::handle job, bool takes_turns) {
  Workload workload = workload_of(job);
  RowSettings settings;
  settings.cache = field<std::string>(job, "cache") == "cold" ? Cache::cold : Cache::hot;
  if (takes_turns && turns().is_on()) settings.turns = &turns();
  settings.partners = turns().partners();
  settings.reads_memory = false;  // memory.py asks the libraries.
  if (const std::vector<StreamRef> streams = streams_of(job); !streams.empty()) {
    settings.stream = streams.front();
    workload.other_streams.assign(streams.begin() + 1, streams.end());
  }
  settings.make_gpu_timer = [job](StreamRef stream, Cache cache) {
    return std::make_unique<PythonTimer>(
        stream, cache, callback(job, "await_results"),
        LibraryCapture{callback(job, "begin_capture"), callback(job, "end_capture")});
  };
  const auto fill_min_time = [&](const Plan& plan) {
    const double operations =
        std::ceil(1e9 * field<double>(job, "min_time") / std::max(plan.operation_ns, 1.0));
    return Request{workload.clock, static_cast<std::size_t>(operations) * workload.items};
  };
  RowTimer timer{std::move(settings)};
  const Result result = timer.measure(workload, workload.clock, fill_min_time);
  return as_dict(result, timer.samples());
}

/// Calls `operation` once. Returns whether CUDA allocated anything meanwhile, for anyone.
bool makes_cuda_allocate(nb::handle operation, int gpu) {
  const nb::gil_scoped_release released;  // This waits for the GPU.
  const DeviceGuard guard{Device::cuda(gpu)};
  return !watched_peak([operation] {
            const nb::gil_scoped_acquire held;
            operation();
          }).is_whole;
}

std::vector<int> indices_in_use() {
  std::vector<int> indices;
  for (const Device gpu : gpus_in_use()) indices.push_back(gpu.index());
  return indices;
}

/// Why our runtime has no GPU, where another library's may.
std::string why_no_gpu() {
  int count = 0;
  const std::string error = cudaGetErrorString(cudaGetDeviceCount(&count));
  cudaGetLastError();
  int driver = 0;
  cudaDriverGetVersion(&driver);
  return "it was built with CUDA " + cuda_version(CUDART_VERSION) + ", and the driver supports " +
         (driver == 0 ? "no version" : "CUDA " + cuda_version(driver)) + " (" + error + ")";
}

RunContext start_run() {
  std::optional<Device> gpu;
  if (Device::count() != 0) synchronize(gpu.emplace(Device::current()));
  RunContext context = describe_machine(gpu);
  turns().start([] {});
  return context;
}

}  // namespace
}  // namespace allocbench::detail

// NOLINTNEXTLINE(performance-unnecessary-value-param): the macro's own signature.
NB_MODULE(_sampler, module) {
  using namespace allocbench;
  using namespace allocbench::detail;
  using WithoutGil = nb::call_guard<nb::gil_scoped_release>;

  module.def("sample", sample);
  module.def("makes_cuda_allocate", makes_cuda_allocate);
  module.def("gpu_count", [] { return Device::count(); });
  module.def("gpus_in_use", indices_in_use);
  module.def("why_no_gpu", why_no_gpu);
  module.def("synchronize", [](int gpu) { synchronize(Device::cuda(gpu)); }, WithoutGil{});
  module.def("start_run", start_run, WithoutGil{});
}
