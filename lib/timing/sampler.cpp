#include <algorithm>
#include <stdexcept>
#include <vector>

#include <allocbench/timing/sampler.hpp>

#include "method.hpp"
#include "spikes.hpp"

namespace allocbench {
namespace {

using detail::Method;
using detail::millisecond;
using detail::Stopwatch;

/// Slow rows settle for fewer samples.
bool has_enough(std::size_t samples, std::size_t wanted, double wall_ns) {
  return samples >= wanted || (samples >= 8 && wall_ns > 100 * millisecond) ||
         (samples >= 3 && wall_ns > 400 * millisecond) ||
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

/// One measurement. Each method takes all its samples in a row, so that they hold every call of
/// that stretch: a cost that comes with every nth call cannot keep falling on another clock.
class Sitting {
 public:
  Sitting(Workload& workload, const Request& request, const Plan& plan)
      : workload_(workload), request_(request), plan_(plan) {}

  /// Gives a clock that is not reported a sixth of the time, or a few samples.
  void sample_briefly(Method& method) {
    const double item_ns = request_.earlier_mean_ns > 0 ? request_.earlier_mean_ns : planned_ns();
    const double share_ns = static_cast<double>(request_.items) * item_ns / 6;
    const Stopwatch wall;
    for (int samples = 1; take_one(method) != 0; ++samples) {
      if (wall.nanoseconds() > share_ns && (samples >= 4 || wall.nanoseconds() > 8 * millisecond))
        break;
    }
    leave_out_spikes(method, method.clock(), wall.nanoseconds());
    method.finish();
  }

  /// Returns false if the method had to give up.
  bool sample_in_full(Method& method, Clock clock) {
    const Series& series = result_[clock];
    const Stopwatch wall;
    std::size_t items_run = 0;
    while (const std::size_t items = take_one(method)) {
      items_run += items;
      const bool all_run = items_run >= request_.items;
      const double due_ns =
          static_cast<double>(request_.items) * std::max(series.mean(), request_.earlier_mean_ns);
      // Samples far over the plan may hold a pause, and do not show that the row is slow.
      const bool may_be_few = series.size() >= 8 || series.mean() < 2 * planned_ns();
      if (request_.fixed
              ? all_run
              : has_enough(series.size(), request_.samples, may_be_few ? wall.nanoseconds() : 0) &&
                    (all_run || wall_.nanoseconds() >= due_ns)) {
        break;
      }
    }
    result_.clock = clock;
    result_.pause_ns = leave_out_spikes(method, clock, wall.nanoseconds());
    result_.wall_ns = wall_.nanoseconds();
    method.finish();
    return method.batch() != 0;
  }

  const Measurement& result() const noexcept { return result_; }

 private:
  double planned_ns() const { return plan_.operation_ns / static_cast<double>(workload_.items); }

  /// Returns the sample's units of work, or zero if the method has had to give up.
  std::size_t take_one(Method& method) {
    const std::size_t most = request_.fixed
                                 ? (request_.items + workload_.items - 1) / workload_.items
                                 : detail::max_batch;
    const std::size_t count = take(method, workload_, most, result_);
    if (request_.after_sample) request_.after_sample();
    return count * workload_.items;
  }

  /// Returns the length of the pauses that it left out. A second look finds what a pause dwarfed.
  double leave_out_spikes(Method& method, Clock clock, double wall_ns) {
    double pause_ns = 0;
    for (int looks = 0; looks < 2 && !request_.fixed; ++looks) {
      const detail::Unrepresentative found =
          detail::explain_spikes(result_[clock], wall_ns, [&] { return take_one(method) != 0; });
      for (const Clock each : all_clocks) {
        if (method.reads(each)) result_[each].drop(found.positions);
      }
      if (found.pause_ns == 0) break;
      pause_ns += found.pause_ns * static_cast<double>(method.batch() * workload_.items);
    }
    return pause_ns;
  }

  Workload& workload_;
  const Request& request_;
  const Plan& plan_;
  Measurement result_;
  Stopwatch wall_;
};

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

  /// The reported clock comes last, so that `verify` sees its work.
  Measurement measure(Workload& workload, const Request& request) const {
    Sitting sitting{workload, request, rig.plan};
    const Method& first_choice = nearest(request.clock).second;
    for (const auto& other : all) {
      if (other.get() != &first_choice) sitting.sample_briefly(*other);
    }
    if (first_choice.clock() == Clock::graph && workload.poison) workload.poison();
    for (;;) {
      const auto [clock, method] = nearest(request.clock);
      if (sitting.sample_in_full(method, clock)) return sitting.result();
    }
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
      take(method, workload, fixed != 0 || clock == Clock::graph ? count : warm_count, ignored);
    if (take(method, workload, std::max<std::size_t>(count, 1), into) != 0)
      return into.reported().last();
  }
}

Measurement Sampler::measure(Workload& workload, const Request& request) {
  Measurement result = methods_->measure(workload, request);
  const Series& direct = result[methods_->all.front()->clock()];
  const double settled_ns = direct.quantile(0.5) * static_cast<double>(workload.items);
  if (request.fixed || plan().operation_ns < std::max(detail::sample_ns, 8 * settled_ns))
    return result;
  // The whole warm-up was spent compiling, and its plan suits a far slower operation.
  methods_->rig.plan = {};
  warm_up(workload, request.clock);
  if (workload.poison) workload.poison();
  return methods_->measure(workload, request);
}

}  // namespace allocbench
