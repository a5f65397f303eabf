#pragma once

#include <map>
#include <optional>
#include <string>

#include <allocbench/timing/workload.hpp>

namespace allocbench::detail {

/// What bounds a row's rates, in bytes a second. Zero where that is unknown, or does not bind it.
struct RateLimits {
  double any = 0;     ///< The most that the hardware can move, from its caches if need be.
  double memory = 0;  ///< Reads and writes together.
  double link = 0;    ///< In one direction.
};

/// Of all the GPUs that the row names, or else of the CPUs. The first call for a workload with
/// `link_bytes` uploads for a few milliseconds, to see how the link runs.
RateLimits limits_of(const Workload& workload, std::optional<Device> gpu, Cache cache);

/// What `bytes_per_second` counts: the payload, or else the memory's traffic, or else the link's.
double counted_bytes(const Workload& workload);

/// The counters for the amounts that the workload states, if an item takes `item_ns`.
std::map<std::string, double> rates_of(const Workload& workload, double item_ns,
                                       const RateLimits& limits);

}  // namespace allocbench::detail
