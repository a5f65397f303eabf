#include "row_timer.hpp"

#include <set>
#include <stdexcept>

#include "machine/limits.hpp"
#include "surroundings.hpp"
#include "whole_gpu.hpp"

namespace allocbench::detail {
namespace {

bool states_its_memory(const Workload& workload) {
  return workload.counters.count(peak_counter) != 0 ||
         workload.counters.count("peak_reserved_bytes") != 0;
}

/// Of all the GPUs that the row names, or else of the CPUs.
double rate_limit(const Workload& workload, std::optional<Device> gpu) {
  if (!gpu) return cpu_rate_limit();
  std::set<int> indices{gpu->index()};
  for (const StreamRef other : workload.other_streams) indices.insert(other.device().index());
  double limit = 0;
  for (const int index : indices)
    limit += gpu_rate_limit(Device::cuda(index), static_cast<double>(workload.bytes));
  return limit;
}

}  // namespace

Result RowTimer::measure(Workload& workload, Clock clock, const Effort& effort) {
  if (workload.items == 0) throw std::invalid_argument("a Workload needs at least one item");
  Sampler& sampler = warm_up(workload, clock);
  if (!peak_ && settings_.stream && settings_.reads_memory && !states_its_memory(workload))
    peak_ = operation_peak(workload, settings_.stream->device());
  if (workload.poison) workload.poison();

  Surroundings surroundings{gpu(), settings_.cache, sampler.available(clock), settings_.partners};
  Request request = effort(sampler.plan());
  request.clock = clock;
  request.after_sample = [&] { surroundings.glance(); };
  samples_ = settings_.turns != nullptr
                 ? settings_.turns->serve(sampler, workload, clock, request.after_sample)
                 : sampler.measure(workload, request);

  Conditions conditions = surroundings.finish(samples_.clock);
  if (workload.bytes != 0) conditions.rate_limit = rate_limit(workload, gpu());
  Result result = describe(workload, samples_, sampler.plan(), conditions);
  if (peak_) add_peak(result, *peak_);
  if (workload.verify) workload.verify();
  return result;
}

Sampler& RowTimer::warm_up(Workload& workload, Clock clock) {
  const auto clocks =
      settings_.turns != nullptr ? Sampler::Clocks::reported_only : Sampler::Clocks::all;
  const bool may_hide_work = !sampler_ && !settings_.stream && settings_.stream_for_hidden_work;
  // A warm-up on the host's clock would queue a thousand kernels, however long each is. Short ones
  // may show only after it.
  if (may_hide_work && one_call_leaves_gpu_busy(workload))
    settings_.stream = settings_.stream_for_hidden_work();
  Sampler& sampler = sampler_ ? *sampler_ : new_sampler();
  sampler.warm_up(workload, clock, clocks);
  if (!may_hide_work || settings_.stream || !leaves_gpu_busy(workload, sampler.plan().operation_ns))
    return sampler;
  settings_.stream = settings_.stream_for_hidden_work();
  Sampler& on_gpu = new_sampler();
  on_gpu.warm_up(workload, clock, clocks);
  return on_gpu;
}

Sampler& RowTimer::new_sampler() {
  if (!settings_.stream) return sampler_.emplace(std::nullopt, settings_.cache);
  const StreamRef stream = *settings_.stream;
  Sampler& made =
      sampler_.emplace(settings_.make_gpu_timer(stream, settings_.cache), settings_.cache);
  made.set_sharing_test(
      [on = stream.device(), partners = settings_.partners] { return is_shared(on, partners); });
  return made;
}

std::optional<Device> RowTimer::gpu() const {
  return settings_.stream ? std::optional{settings_.stream->device()} : std::nullopt;
}

}  // namespace allocbench::detail
