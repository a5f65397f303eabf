#include "result.hpp"

#include <algorithm>

#include "text.hpp"

namespace allocbench::detail {
namespace {

constexpr double noisy_above = 0.1;
/// For counters that must not be zero: Google Benchmark divides by their means, and writes NaN.
constexpr double tiny = 1e-9;

}  // namespace

Result describe(const Workload& workload, const Measurement& measurement,
                const Conditions& conditions) {
  const Series& reported = measurement.reported();
  Result result{
      std::max(reported.mean(), tiny), measurement.wall_ns, workload.counters,
      std::string{"clock="} + name(measurement.clock) + " cache=" + name(conditions.cache)};
  for (const Clock clock : {Clock::host, Clock::device, Clock::total}) {
    if (measurement[clock].size() == 0) continue;
    result.counters[std::string{name(clock)} + "_ns"] = std::max(measurement[clock].mean(), tiny);
  }
  result.counters["samples"] = static_cast<double>(reported.size());
  if (workload.bytes != 0)
    result.counters["bytes_per_second"] =
        static_cast<double>(workload.bytes) / result.mean_ns * 1e9;
  if (const auto noise = reported.noise()) {
    result.counters["noise"] = std::max(*noise, tiny);
    if (*noise > noisy_above) result.label += "; noisy";
  }
  if (measurement.clock != Clock::device)
    result.counters["cpu_probe_ns"] = std::max(conditions.cpu_probe_ns, tiny);
  if (conditions.throttled) result.label += "; throttled";
  if (!conditions.ungated_because.empty())
    result.label += "; ungated: " + conditions.ungated_because;
  if (!workload.note.empty()) result.label += "; " + printable(workload.note);
  return result;
}

}  // namespace allocbench::detail
