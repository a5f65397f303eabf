#include "sitting.hpp"

#include <algorithm>
#include <utility>

#include <sched.h>

#include "result.hpp"
#include "spikes.hpp"

namespace allocbench::detail {
namespace {

/// The standard error, as a share of the mean, at which a row may stop early.
constexpr double settled_error = 0.002;
/// A longer operation gains next to nothing from what the last one left in the cache.
constexpr double cache_sensitive_ns = 100 * microsecond;
/// The least time on one CPU: long beside what it takes to fill that CPU's caches.
constexpr double stop_ns = 3.5 * millisecond;
/// A longer measurement stays longer, so that the moves add little to it.
constexpr double most_stops = 32;
/// A tour may end before `longest_tour_ns` once `cpu_drift` is as low as `settled_drift`.
constexpr double longest_tour_ns = 70 * millisecond;
constexpr double settled_drift = 0.005;

/// Slow rows settle for fewer samples.
bool are_enough(std::size_t samples, std::size_t wanted, double wall_ns) {
  return samples >= wanted || (samples >= 8 && wall_ns > 100 * millisecond) ||
         (samples >= 3 && wall_ns > 400 * millisecond) ||
         (samples >= 1 && wall_ns > 1500 * millisecond);
}

}  // namespace

Sitting::Sitting(const Methods& methods, Workload& workload, Request request)
    : methods_(methods),
      workload_(workload),
      request_(std::move(request)),
      items_(request_.items_for(workload, methods.rig.plan.operation_ns)) {
  const Method* reported = &methods.nearest(request_.clock).second;
  for (const auto& method : methods.all) {
    if (method.get() != reported && method->batch() != 0) other_clocks_.push_back(method.get());
  }
}

bool Sitting::tours() const {
  // A count that is fixed leaves no calls to warm a CPU with, and other work needs its CPU.
  return is_on_reported_clock() && is_paced_by_host(methods_.nearest(request_.clock).first) &&
         !request_.fixed && !workload_.beside;
}

bool Sitting::has_enough() const {
  const auto items = static_cast<double>(items_);
  if (!is_on_reported_clock()) {
    if (present().batch() == 0) return true;
    if (may_settle()) return stretch_.samples >= 2 && stretch_.wall_ns > sample_ns;
    // Such a clock gets a sixth of the time, or a few samples.
    const double item_ns = request_.earlier_mean_ns > 0 ? request_.earlier_mean_ns : planned_ns();
    return stretch_.wall_ns > items * item_ns / 6 &&
           (stretch_.samples >= 4 || stretch_.wall_ns > 8 * millisecond);
  }
  const bool all_run = stretch_.items >= items_;
  if (stretch_.samples == 0) return false;
  if (request_.fixed) return all_run;
  const Clock clock = methods_.nearest(request_.clock).first;
  if (may_settle() && has_settled(clock)) return true;
  const Series& series = result_[clock];
  // Samples far over the plan may hold a pause, and do not show that the row is slow.
  const bool may_be_few = series.size() >= 8 || series.mean() < 2 * planned_ns();
  return are_enough(series.size(), request_.samples, may_be_few ? stretch_.wall_ns : 0) &&
         (all_run ||
          result_.wall_ns >= items * std::max(series.mean(), request_.earlier_mean_ns)) &&
         is_spread();
}

void Sitting::take_turn() {
  Method& method = present();
  warm_caches();  // Another row has had them since the last turn.
  const double until_ns = stretch_.wall_ns + (sample_ns / 2);
  do {
    sample();
  } while (stretch_.wall_ns < until_ns && method.batch() != 0 && !sits_out());
}

bool Sitting::sits_out() const {
  const bool is_slow = stretch_.wall_ns > 20 * millisecond * static_cast<double>(stretch_.samples);
  return (request_.fixed || is_slow) && has_enough();
}

void Sitting::next_clock() {
  Method& method = present();
  leave_out_spikes(method, method.clock());
  method.finish();
  other_clocks_.pop_front();
  stretch_ = {};
  since_move_ = since_clock_ = {};
  if (is_on_reported_clock() && present().clock() == Clock::graph && workload_.poison)
    workload_.poison();
}

Measurement Sitting::finish() {
  for (;;) {
    while (!has_enough()) {
      move_on_if_due();
      sample();
    }
    if (!is_on_reported_clock()) {
      next_clock();
      continue;
    }
    const auto [clock, method] = methods_.nearest(request_.clock);
    result_.clock = clock;
    result_.pause_ns = leave_out_spikes(method, clock);
    method.finish();
    if (method.batch() != 0) return result_;
    stretch_ = {};
  }
}

Method& Sitting::present() const {
  return is_on_reported_clock() ? methods_.nearest(request_.clock).second : *other_clocks_.front();
}

double Sitting::planned_ns() const {
  return methods_.rig.plan.operation_ns / static_cast<double>(workload_.items);
}

bool Sitting::may_settle() const {
  return request_.may_settle && methods_.rig.is_steady(methods_.nearest(request_.clock).first);
}

bool Sitting::has_settled(Clock clock) const {
  const Series& series = result_[clock];
  const bool are_long = series.size() >= 4 && stretch_.wall_ns > 5 * millisecond;
  return (series.size() >= request_.samples || (clock == Clock::graph && are_long)) &&
         series.standard_error() <= settled_error * series.mean();
}

bool Sitting::is_spread() const {
  if (!request_.may_extend || !tours() || tour_.size() < Measurement::least_cpus) return true;
  return since_clock_.nanoseconds() > longest_tour_ns ||
         result_.cpu_drift(methods_.nearest(request_.clock).first).value_or(1) <= settled_drift;
}

void Sitting::move_on_if_due() {
  const double due_ns = std::max(stop_ns, static_cast<double>(items_) * planned_ns() / most_stops);
  if (!tours() || tour_.size() < 2 || since_move_.nanoseconds() < due_ns) return;
  tour_.move_on();
  warm_caches();
  since_move_ = {};
}

/// One call at most, since a cost that comes with every nth call could keep falling on these.
void Sitting::warm_caches() {
  const Rig& rig = methods_.rig;
  if (!request_.fixed && !rig.is_cold() && rig.plan.operation_ns < cache_sensitive_ns)
    present().run_untimed(workload_, 1, max_batch);
}

void Sitting::sample() {
  const Stopwatch wall;
  const std::size_t items = take_one(present());
  stretch_ = {stretch_.samples + 1, stretch_.items + items, stretch_.wall_ns + wall.nanoseconds()};
  if (items == 0) stretch_ = {};
}

/// Returns the sample's units of work, or zero if the method has had to give up.
std::size_t Sitting::take_one(Method& method) {
  const Stopwatch wall;
  const std::size_t most =
      request_.fixed ? (items_ + workload_.items - 1) / workload_.items : max_batch;
  const std::size_t count = method.sample_up_to(workload_, most, result_);
  if (tours()) result_.cpus.add(sched_getcpu());
  if (request_.after_sample) request_.after_sample();
  result_.wall_ns += wall.nanoseconds();
  return count * workload_.items;
}

/// Returns the length of the pauses that it left out. A second look finds what a pause dwarfed.
double Sitting::leave_out_spikes(Method& method, Clock clock) {
  double pause_ns = 0;
  for (int looks = 0; looks < 2 && !request_.fixed; ++looks) {
    const Unrepresentative found = explain_spikes(result_[clock], stretch_.wall_ns, [&] {
      move_on_if_due();
      return take_one(method) != 0;
    });
    for (const Clock each : all_clocks) {
      if (method.reads(each)) result_[each].drop(found.positions);
    }
    if (tours()) result_.cpus.drop(found.positions);
    if (found.pause_ns == 0) break;
    pause_ns += found.pause_ns * static_cast<double>(method.batch() * workload_.items);
  }
  return pause_ns;
}

}  // namespace allocbench::detail
