#include "result.hpp"

#include <algorithm>

#include "text/text.hpp"

namespace allocbench::detail {
namespace {

constexpr double noisy_above = 0.1;
/// For counters that must not be zero: Google Benchmark divides by their means, and writes NaN.
constexpr double tiny = 1e-9;

}  // namespace

Result describe(const Workload& workload, const Measurement& measurement, const Plan& plan,
                const Conditions& conditions) {
  const Series& reported = measurement.reported();
  Result result{std::max(reported.mean(), tiny),
                measurement.wall_ns,
                workload.counters,
                {measurement.clock, conditions.cache, {}, printable(workload.note)}};
  if (workload.late_counters) workload.late_counters(result.counters);
  for (const Clock clock : all_clocks) {
    if (measurement[clock].size() == 0) continue;
    result.counters[std::string{name(clock)} + "_ns"] = std::max(measurement[clock].mean(), tiny);
  }
  result.counters["samples"] = static_cast<double>(reported.size());
  if (workload.bytes != 0)
    result.counters["bytes_per_second"] =
        static_cast<double>(workload.bytes) / result.mean_ns * 1e9;
  const auto noise = reported.noise();
  if (noise) result.counters["noise"] = std::max(*noise, tiny);
  if (is_paced_by_host(measurement.clock))
    result.counters["cpu_probe_ns"] = std::max(conditions.cpu_probe_ns, tiny);

  const auto note_if = [&](bool applies, Note note) {
    if (applies) result.facts.notes[note];
  };
  const auto note_with = [&](const std::string& detail, Note note) {
    if (!detail.empty()) result.facts.notes[note] = printable(detail);
  };
  note_if(noise > noisy_above, Note::noisy);
  note_if(conditions.throttled, Note::throttled);
  note_if(conditions.shared_gpu, Note::shared_gpu);
  note_with(plan.ungated_because, Note::ungated);
  note_with(plan.uncaptured_because, Note::not_captured);
  note_with(conditions.instrumented_by, Note::instrumented);
  note_if(plan.undeclared_streams, Note::undeclared_streams);
  if (const auto pause_ms = static_cast<long long>(measurement.pause_ns / 1e6))
    note_with(std::to_string(pause_ms) + " ms left out", Note::paused);
  return result;
}

void add_peak(Result& result, std::size_t bytes) {
  result.counters.try_emplace(peak_counter, std::max(static_cast<double>(bytes), tiny));
}

}  // namespace allocbench::detail
