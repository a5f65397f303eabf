#include "winners.hpp"

#include <algorithm>
#include <set>

#include "compat.hpp"
#include "text/text.hpp"

namespace allocbench::detail {
namespace {

/// A call with no GPU work still reads the events' cost.
constexpr double least_gpu_ns = 500;

bool is_gpu_clock(const std::string& clock) { return clock == "device" || clock == "graph"; }

}  // namespace

void RankedRow::add(const ReportedRun& reported) {
  if (const std::string& message = stop_message(reported.run); !message.empty()) {
    fate = has_failed(reported.run) ? "failed" : "skipped";
    error = printable(message);
    return;
  }
  repetitions += 1;
  const auto count_in = [&](double& mean, double value) { mean += (value - mean) / repetitions; };
  count_in(time, reported.nanoseconds());
  const auto& facts = reported.facts;
  if (!facts) return;
  clock = name(facts->clock);
  cache = name(facts->cache);
  is_disturbed |= facts->has(Note::shared_gpu) || facts->has(Note::instrumented);
  count_in(noise, reported.counter("noise").value_or(0));
  for (const std::string other : {"host", "device", "total"})
    count_in(other_times[other], reported.counter(other + "_ns").value_or(0));
}

double RankedRow::time_on(const std::string& other) const {
  if (other == clock) return time;
  return other_times.count(other) != 0 ? other_times.at(other) : 0;
}

RankedRows contest_of(const RankedRows& rows) {
  RankedRows usual;
  std::size_t most = 0;
  for (const RankedRow* row : rows) {
    if (row->record.role != Role::candidate) continue;
    RankedRows alike;
    std::size_t candidates = 0;
    for (const RankedRow* other : rows) {
      if (!other->fate.empty() || other->time <= 0) continue;
      if (other->clock != row->clock || other->cache != row->cache) continue;
      alike.push_back(other);
      candidates += other->record.role == Role::candidate ? 1 : 0;
    }
    if (candidates > most) std::tie(most, usual) = std::pair{candidates, alike};
  }
  std::multimap<double, const RankedRow*> by_time;
  for (const RankedRow* row : usual) by_time.emplace(row->time, row);
  RankedRows contest;
  std::set<std::string> seen;
  for (const auto& [time, row] : by_time) {
    if (seen.insert(row->record.strategy).second) contest.push_back(row);
  }
  return contest;
}

bool beats(const RankedRow& first, const RankedRow& second, std::string clock) {
  if (clock.empty()) clock = first.clock;
  // Rows that run one after another drift apart by this much, whatever their noise.
  const double drift = is_gpu_clock(clock) ? 0.05 : 0.1;
  const double margin = std::max({drift, first.noise, second.noise});
  return second.time_on(clock) > first.time_on(clock) * (1 + margin);
}

std::optional<Upset> upset_of(const RankedRows& ranked) {
  const RankedRow* best = ranked.front();
  const bool on_gpu = !is_gpu_clock(best->clock);
  const std::string other = on_gpu ? "device" : "total";
  const RankedRow* rival = best;
  for (const RankedRow* row : ranked) {
    if (row->time_on(other) > 0 && row->time_on(other) < rival->time_on(other)) rival = row;
  }
  if (!beats(*rival, *best, other) || (on_gpu && best->time_on(other) < least_gpu_ns)) return {};
  const double ratio = best->time_on(other) / rival->time_on(other);
  return on_gpu ? Upset{rival, best, other, best->clock, on_gpu, ratio}
                : Upset{best, rival, best->clock, other, on_gpu, ratio};
}

}  // namespace allocbench::detail
