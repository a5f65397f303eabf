#include <algorithm>
#include <chrono>

#include <allocbench/timing/sampler.hpp>

namespace allocbench {
namespace {

constexpr double millisecond = 1e6;
/// Long enough that the events and the first launch are under 1% of a sample.
constexpr double sample_ns = millisecond;
/// The device clock is steady enough for even that to show, so its rows take longer gated samples.
constexpr double device_sample_ns = 4 * millisecond;
constexpr std::size_t max_batch = std::size_t{1} << 16;
/// A stream queues about a thousand launches, but a depth over two hundred slows small memsets.
constexpr std::size_t max_gated_batch = 128;
constexpr double warm_up_ns = 4 * millisecond;
/// Slower calls are not worth a second run just to plan, nor a wait at the gate.
constexpr double slow_ns = 250 * millisecond;
/// The clock that is not reported gets one sample for so many of the reported one.
constexpr std::size_t secondary_period = 4;

class Stopwatch {
 public:
  double nanoseconds() const {
    return std::chrono::duration<double, std::nano>(std::chrono::steady_clock::now() - start_)
        .count();
  }

 private:
  std::chrono::steady_clock::time_point start_ = std::chrono::steady_clock::now();
};

std::size_t batch_for(double operation_ns, std::size_t most, double length_ns = sample_ns) {
  return static_cast<std::size_t>(
      std::clamp(length_ns / std::max(operation_ns, 1e-3), 1.0, static_cast<double>(most)));
}

/// Slow rows settle for fewer samples.
bool has_enough(std::size_t samples, double wall_ns) {
  return samples >= 16 || (samples >= 5 && wall_ns > 50 * millisecond) ||
         (samples >= 3 && wall_ns > 200 * millisecond) ||
         (samples >= 1 && wall_ns > 1500 * millisecond);
}

}  // namespace

Sampler::Gpu::Gpu(StreamRef on, Cache cache)
    : stream(on),
      start(on.device(), Event::Timing::on),
      stop(on.device(), Event::Timing::on),
      join(on.device()) {
  if (cache == Cache::cold) flush.emplace(on);
}

Sampler::Sampler(std::optional<StreamRef> stream, Cache cache) {
  if (stream) gpu_.emplace(*stream, cache);
}

// NOLINTBEGIN(bugprone-unchecked-optional-access): only rows with a GPU reach these three.

double Sampler::run_between_events(Workload& workload, std::size_t count) {
  gpu_->start.record(gpu_->stream);
  for (const StreamRef other : workload.other_streams) gpu_->start.order_before(other);
  const Stopwatch host;
  workload.run(count);
  const double host_ns = host.nanoseconds();
  for (const StreamRef other : workload.other_streams) {
    if (other.device() != gpu_->stream.device()) {
      order_after(gpu_->stream, other);
      continue;
    }
    gpu_->join.record(other);
    gpu_->join.order_before(gpu_->stream);
  }
  gpu_->stop.record(gpu_->stream);
  return host_ns;
}

double Sampler::finish() {
  gpu_->stop.synchronize();
  // A launch that failed did no work, and would read as very fast.
  check(cudaGetLastError(), "a CUDA call in the timed operation");
  return gpu_->stop.nanoseconds_since(gpu_->start);
}

std::optional<double> Sampler::gated(Workload& workload, std::size_t count) {
  prepare(workload);
  const double timeout_ns = (5 * millisecond) + (2 * plan_.host_ns * static_cast<double>(count));
  gpu_->gate.close(gpu_->stream, std::chrono::nanoseconds{static_cast<long long>(timeout_ns)});
  try {
    run_between_events(workload, count);
  } catch (...) {
    gpu_->gate.open();
    throw;
  }
  gpu_->gate.open();
  const double nanoseconds = finish();
  return gpu_->gate.timed_out() ? std::nullopt : std::optional<double>{nanoseconds};
}

// NOLINTEND(bugprone-unchecked-optional-access)

void Sampler::prepare(Workload& workload) {
  if (workload.setup) workload.setup();
  if (!gpu_) return;
  for (const StreamRef other : workload.other_streams) other.synchronize();
  if (gpu_->flush) gpu_->flush->queue();
  gpu_->stream.synchronize();
}

Sampler::Times Sampler::ungated(Workload& workload, std::size_t count) {
  prepare(workload);
  if (gpu_) {
    const double host_ns = run_between_events(workload, count);
    return {host_ns, finish()};
  }
  const Stopwatch host;
  workload.run(count);
  const double host_ns = host.nanoseconds();
  return {host_ns, host_ns};
}

/// A time-out may only mean that this thread lost its CPU, so quick workloads get more tries.
std::optional<double> Sampler::gated_with_retries(Workload& workload, std::size_t count) {
  const Stopwatch wall;
  for (int tries = 0; tries < 3; ++tries) {
    if (const auto nanoseconds = gated(workload, count)) return nanoseconds;
    if (wall.nanoseconds() > (workload.clock == Clock::device ? slow_ns : 10 * millisecond)) break;
  }
  return std::nullopt;
}

std::size_t Sampler::fixed_batch(const Workload& workload) const noexcept {
  if (gpu_ && gpu_->flush) return 1;
  return workload.batch == 0 && workload.setup ? 1 : workload.batch;
}

void Sampler::warm_up(Workload& workload) {
  // The first run loads kernels, which would block behind the gate.
  Times times = ungated(workload, 1);
  if (plan_.batch != 0) return;
  const std::size_t fixed = fixed_batch(workload);
  std::size_t count = 1;
  // Caches, pools and clocks settle while the batch grows to its length.
  const Stopwatch wall;
  for (int round = 0; times.stream_ns < slow_ns && (round == 0 || wall.nanoseconds() < warm_up_ns);
       ++round) {
    count = fixed != 0 ? fixed
                       : batch_for(times.stream_ns / static_cast<double>(count),
                                   std::min(max_batch, 64 * count));
    times = ungated(workload, count);
  }
  const double operation_ns = times.stream_ns / static_cast<double>(count);
  plan_.host_ns = times.host_ns / static_cast<double>(count);
  plan_.batch = fixed != 0 ? fixed : batch_for(operation_ns, max_batch);
  if (gpu_ && workload.gated) plan_gate(workload, operation_ns);
}

void Sampler::plan_gate(Workload& workload, double operation_ns) {
  const std::size_t fixed = fixed_batch(workload);
  if (plan_.host_ns * static_cast<double>(std::max<std::size_t>(fixed, 1)) > slow_ns) {
    plan_.ungated_because = "the call holds the host too long";
    return;
  }
  if (!gated_with_retries(workload, 1)) {
    // With nothing behind it, the gate can only time out if launching it blocks.
    Workload nothing{[] {}};
    plan_.host_ns = 0;
    plan_.ungated_because = gated_with_retries(nothing, 1)
                                ? "the call blocks the host"
                                : "launches block (CUDA_LAUNCH_BLOCKING or a profiler)";
    return;
  }
  const double length_ns = workload.clock == Clock::device ? device_sample_ns : sample_ns;
  plan_.gated_batch = fixed != 0 ? fixed : batch_for(operation_ns, max_gated_batch, length_ns);
}

Clock Sampler::available(Clock wanted) const noexcept {
  if (!gpu_) return Clock::host;
  return wanted == Clock::device && plan_.gated_batch == 0 ? Clock::total : wanted;
}

Measurement Sampler::measure(Workload& workload, const Request& request) {
  Measurement result;
  std::size_t ungated_items = 0;
  std::size_t gated_items = 0;
  const std::size_t most =
      request.fixed ? (request.items + workload.items - 1) / workload.items : max_batch;

  const auto sample_ungated = [&] {
    const std::size_t count = std::min(plan_.batch, most);
    const Times times = ungated(workload, count);
    const auto items = static_cast<double>(count * workload.items);
    result[Clock::host].add(times.host_ns / items);
    if (gpu_) result[Clock::total].add(times.stream_ns / items);
    ungated_items += count * workload.items;
  };
  const auto sample_gated = [&] {
    const std::size_t count = std::min(plan_.gated_batch, most);
    if (const auto nanoseconds = gated_with_retries(workload, count)) {
      result[Clock::device].add(*nanoseconds / static_cast<double>(count * workload.items));
      gated_items += count * workload.items;
      return;
    }
    // The batch overfills the stream's queue; at one operation, the call itself blocks.
    plan_.gated_batch = count == 1 ? 0 : std::max<std::size_t>(count / 4, 1);
    if (plan_.gated_batch != 0) return;
    plan_.ungated_because = "the call blocks the host";
    result[Clock::device] = {};
  };

  const Stopwatch wall;
  for (std::size_t round = 0;; ++round) {
    const bool both = round % secondary_period == 0;
    if (plan_.gated_batch != 0 &&
        (both || request.clock == Clock::device || result[Clock::device].size() == 0))
      sample_gated();
    result.clock = available(request.clock);
    if (both || result.clock != Clock::device) sample_ungated();

    result.wall_ns = wall.nanoseconds();
    const Series& reported = result.reported();
    const bool all_run =
        (result.clock == Clock::device ? gated_items : ungated_items) >= request.items;
    const double due_ns =
        static_cast<double>(request.items) * std::max(reported.mean(), request.earlier_mean_ns);
    const bool done = request.fixed ? all_run
                                    : has_enough(reported.size(), result.wall_ns) &&
                                          (all_run || result.wall_ns >= due_ns);
    if (done && (plan_.gated_batch == 0 || result[Clock::device].size() != 0)) return result;
  }
}

}  // namespace allocbench
