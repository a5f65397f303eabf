#include "row_runner.hpp"

#include <atomic>
#include <memory>

#include "compat.hpp"
#include "cpu_probe.hpp"
#include "gpu_monitor.hpp"
#include "text.hpp"

namespace allocbench::detail {
namespace {

/// Google Benchmark does not say when a row ends, so a row's memory stays here until another row
/// starts. Members are destroyed from the last: the workload and sampler refer to the row.
struct CurrentRow {
  const RowRunner* runner = nullptr;
  Row row;
  std::optional<Sampler> sampler;
  std::optional<Workload> workload;
};

std::unique_ptr<CurrentRow>& current_row() {
  static std::unique_ptr<CurrentRow> current;
  return current;
}

std::atomic<bool> row_failed{false};

/// A stopped call must still enter the loop, or its iteration count breaks the aggregates.
void enter_empty_loop(benchmark::State& state) {
  while (state.KeepRunningBatch(state.max_iterations)) {
  }
}

}  // namespace

Device selected_gpu() {
  const Device wanted = options().device.value_or(Device::cuda());
  if (wanted.is_cpu()) throw CannotRun("no GPU is in use (--device=cpu)");
  int count = 0;
  const cudaError_t status = cudaGetDeviceCount(&count);
  if (status == cudaSuccess && count > 0) return wanted.resolved();
  cudaGetLastError();
  throw CannotRun(std::string{"there is no usable GPU ("} +
                  (status == cudaErrorInsufficientDriver ? "no CUDA driver, or one too old"
                                                         : cudaGetErrorString(status)) +
                  ")");
}

void release_current_row() noexcept { current_row().reset(); }

bool any_row_failed() noexcept { return row_failed; }

void fail(benchmark::State& state, const std::string& message) {
  row_failed = true;
  state.SkipWithError(message.c_str());
  enter_empty_loop(state);
}

void RowRunner::run(benchmark::State& state, const std::function<void()>& body) {
  if (stopped_because_) return stop(state);
  // First, so that CUDA starts before the current row exists, and ends after it.
  const bool has_gpu = Device::count() > 0;
  std::unique_ptr<CurrentRow>& current = current_row();
  if (current == nullptr || current->runner != this) {
    current.reset();
    current = std::make_unique<CurrentRow>();
    current->runner = this;
  }
  answered_ = false;
  try {
    // Without a GPU, rows that need none must still run.
    const DeviceGuard guard{has_gpu ? options().device.value_or(Device::cuda()) : Device::cpu()};
    body();
    if (!has_stopped(state)) {
      if (state.iterations() == 0) throw std::logic_error("the benchmark did not call measure()");
      return;
    }
    stopped_because_ = "stopped in an earlier repetition";
    return enter_empty_loop(state);
  } catch (const CannotRun& error) {
    left_out_ = true;
    stopped_because_ = std::string{left_out_prefix} + printable(error.what());
  } catch (const std::exception& error) {
    stopped_because_ = printable(error.what());
  } catch (...) {
    stopped_because_ = "an exception that is not a std::exception";
  }
  current.reset();
  cudaGetLastError();  // Or the next row would be blamed.
  stop(state);
}

void RowRunner::stop(benchmark::State& state) {
  const std::string message = stopped_because_.value_or("");
  if (!left_out_) return fail(state, message);
  skip(state, message);
  enter_empty_loop(state);
}

Row& RowRunner::row() { return current_row()->row; }

std::optional<Workload>& RowRunner::prepared() { return current_row()->workload; }

void RowRunner::measure(benchmark::State& state, Workload& workload) {
  if (answered_) throw std::logic_error("measure() was called twice: a row has one operation");
  if (workload.items == 0) throw std::invalid_argument("a Workload needs at least one item");
  CurrentRow& current = *current_row();
  const std::optional<StreamRef> stream = current.row.stream_in_use();
  Sampler& sampler =
      current.sampler ? *current.sampler : current.sampler.emplace(stream, options().cache);

  // Calibration opens with one iteration. Any other opening count is the user's own.
  if (last_request_ == 0) fixed_ = state.max_iterations != 1;
  sampler.warm_up(workload);
  if (workload.poison) workload.poison();
  while (state.KeepRunningBatch(state.max_iterations)) {
    const Request request{options().clock.value_or(workload.clock),
                          static_cast<std::size_t>(state.max_iterations), fixed_, last_.mean_ns};
    const double probe_before_ns = cpu_probe_ns();
    const Measurement measurement = sampler.measure(workload, request);
    const double probe_ns = (probe_before_ns + cpu_probe_ns()) / 2;
    last_ =
        describe(workload, measurement,
                 {stream ? options().cache : Cache::hot, stream && is_throttled(stream->device()),
                  sampler.plan().ungated_because, probe_ns});
    publish(state);
  }
  if (workload.verify) workload.verify();
}

bool RowRunner::answer_again(benchmark::State& state) {
  const bool calibrating = last_request_ != 0 && state.max_iterations > last_request_;
  if (!calibrating || last_.wall_ns < static_cast<double>(state.max_iterations) * last_.mean_ns)
    return false;
  while (state.KeepRunningBatch(state.max_iterations)) publish(state);
  return true;
}

void RowRunner::publish(benchmark::State& state) {
  answered_ = true;
  last_request_ = state.max_iterations;
  state.SetIterationTime(static_cast<double>(state.max_iterations) * last_.mean_ns * 1e-9);
  for (const auto& [counter, value] : last_.counters) state.counters[counter] = value;
  state.SetLabel(last_.label);
}

}  // namespace allocbench::detail
