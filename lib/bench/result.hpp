#pragma once

#include <map>
#include <string>

#include <allocbench/timing/sampler.hpp>

namespace allocbench::detail {

/// A measurement as a row shows it.
struct Result {
  double mean_ns = 0;
  double wall_ns = 0;
  std::map<std::string, double> counters;
  std::string label;
};

struct Conditions {
  Cache cache = Cache::hot;
  bool throttled = false;
  std::string ungated_because;
  double cpu_probe_ns = 0;
};

Result describe(const Workload& workload, const Measurement& measurement,
                const Conditions& conditions);

}  // namespace allocbench::detail
