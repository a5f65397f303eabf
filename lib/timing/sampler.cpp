#include <algorithm>
#include <map>
#include <stdexcept>
#include <vector>

#include <allocbench/timing/sampler.hpp>

#include "method.hpp"

namespace allocbench {
namespace {

using detail::Method;
using detail::millisecond;
using detail::Stopwatch;

/// A clock that is not reported gets one sample for so many of the reported one.
constexpr std::size_t secondary_period = 4;

/// Slow rows settle for fewer samples.
bool has_enough(std::size_t samples, std::size_t wanted, double wall_ns) {
  return samples >= wanted || (samples >= 5 && wall_ns > 50 * millisecond) ||
         (samples >= 3 && wall_ns > 200 * millisecond) ||
         (samples >= 1 && wall_ns > 1500 * millisecond);
}

/// Takes one sample, with smaller batches if it must. Returns its operations, or zero if the method
/// has had to give up.
std::size_t take(Method& method, Workload& workload, std::size_t most, Measurement& into) {
  for (;;) {
    const std::size_t count = std::min(method.batch(), most);
    if (count == 0 || method.sample(workload, count, into)) return count;
  }
}

/// The samples of a clock that is not reported, where it cannot alternate with the one that is.
void take_a_few(Method& method, Workload& workload, std::size_t most, Measurement& into) {
  const Stopwatch wall;
  for (int samples = 0; samples < 4 && wall.nanoseconds() < 8 * millisecond; ++samples)
    take(method, workload, most, into);
  method.finish();
}

}  // namespace

struct Sampler::Methods {
  detail::Rig rig;
  std::vector<std::unique_ptr<Method>> all{};

  Method* reading(Clock clock) const {
    for (const auto& method : all) {
      if (method->reads(clock) && method->batch() != 0) return method.get();
    }
    return nullptr;
  }

  std::pair<Clock, Method&> nearest(Clock wanted) const {
    constexpr Clock fallbacks[] = {Clock::graph, Clock::device, Clock::total, Clock::host};
    const Clock* end = std::end(fallbacks);
    for (const Clock* clock = std::find(fallbacks, end, wanted); clock != end; ++clock) {
      if (Method* method = reading(*clock)) return {*clock, *method};
    }
    throw std::logic_error("Sampler: call warm_up first");
  }
};

Sampler::Sampler(std::optional<StreamRef> stream, Cache cache)
    : Sampler(stream ? detail::make_event_timer(*stream, cache) : nullptr, cache) {}

Sampler::Sampler(std::unique_ptr<detail::GpuTimer> timer, Cache cache)
    : methods_(new Methods{{std::move(timer), cache}}) {
  detail::Rig& rig = methods_->rig;
  if (rig.timer == nullptr) {
    methods_->all.push_back(detail::make_host_method(rig));
    return;
  }
  for (const auto make :
       {detail::make_total_method, detail::make_gated_method, detail::make_graph_method}) {
    methods_->all.push_back(make(rig));
  }
}

Sampler::~Sampler() = default;

const Plan& Sampler::plan() const noexcept { return methods_->rig.plan; }
Clock Sampler::available(Clock wanted) const { return methods_->nearest(wanted).first; }
std::size_t Sampler::batch(Clock wanted) const { return methods_->nearest(wanted).second.batch(); }

void Sampler::set_sharing_test(std::function<bool()> is_shared) {
  methods_->rig.gpu_is_shared = std::move(is_shared);
}

void Sampler::finish() noexcept {
  for (const auto& method : methods_->all) method->finish();
}

void Sampler::warm_up(Workload& workload, Clock reported, Clocks clocks) {
  if (plan().batch != 0) {
    Measurement ignored;
    take(*methods_->all.front(), workload, 1, ignored);
    return;
  }
  for (const auto& method : methods_->all) {
    method->plan(workload, reported);
    if (clocks == Clocks::reported_only && method->reads(reported)) return;
  }
}

double Sampler::sample(Workload& workload, std::size_t count, std::size_t warm_count,
                       Measurement& into) {
  const std::size_t fixed = methods_->rig.fixed_batch(workload);
  if (fixed != 0) count = fixed;
  for (;;) {
    const auto [clock, method] = methods_->nearest(into.clock);
    into.clock = clock;
    Measurement ignored;
    if (warm_count != 0)
      take(method, workload, fixed != 0 || method.replays() ? count : warm_count, ignored);
    if (take(method, workload, std::max<std::size_t>(count, 1), into) != 0)
      return into.reported().last();
  }
}

Measurement Sampler::measure(Workload& workload, const Request& request) {
  Measurement result;
  const std::size_t most =
      request.fixed ? (request.items + workload.items - 1) / workload.items : detail::max_batch;

  const Method& first_choice = methods_->nearest(request.clock).second;
  const auto alternates = [&](const Method& other, const Method& reported) {
    return !other.replays() && !reported.replays();
  };
  for (const auto& other : methods_->all) {
    if (other.get() != &first_choice && !alternates(*other, first_choice))
      take_a_few(*other, workload, most, result);
  }
  // So that `verify` sees what the replays wrote.
  if (first_choice.replays() && workload.poison) workload.poison();

  std::map<Clock, std::size_t> items_run;
  const Stopwatch wall;
  for (std::size_t round = 0;; ++round) {
    const auto [clock, method] = methods_->nearest(request.clock);
    for (const auto& other : methods_->all) {
      if (round % secondary_period == 0 && other.get() != &method && alternates(*other, method))
        take(*other, workload, most, result);
    }
    items_run[clock] += take(method, workload, most, result) * workload.items;
    if (request.after_sample) request.after_sample();
    if (method.batch() == 0) continue;

    result.clock = clock;
    result.wall_ns = wall.nanoseconds();
    const Series& reported = result.reported();
    const bool all_run = items_run[clock] >= request.items;
    const double due_ns =
        static_cast<double>(request.items) * std::max(reported.mean(), request.earlier_mean_ns);
    if (request.fixed ? all_run
                      : has_enough(reported.size(), request.samples, result.wall_ns) &&
                            (all_run || result.wall_ns >= due_ns)) {
      break;
    }
  }
  finish();
  return result;
}

}  // namespace allocbench
