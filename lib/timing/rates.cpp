#include "rates.hpp"

#include <set>

#include "machine/host_link.hpp"
#include "machine/limits.hpp"

namespace allocbench::detail {
namespace {

double traffic_bytes(const Workload& workload) {
  return static_cast<double>(workload.bytes_read + workload.bytes_written);
}

double link_peak(Device gpu) {
  thread_local std::map<int, double> known;
  if (known.count(gpu.index()) == 0) {
    const RunContext link = describe_link(read_host_link(gpu));
    const auto peak = link.find("pcie_peak_bytes_per_second");
    known[gpu.index()] = peak == link.end() ? 0 : std::stod(peak->second);
  }
  return known[gpu.index()];
}

}  // namespace

RateLimits limits_of(const Workload& workload, std::optional<Device> gpu, Cache cache) {
  if (counted_bytes(workload) == 0) return {};
  if (!gpu) return {cpu_rate_limit()};
  std::set<int> indices{gpu->index()};
  for (const StreamRef other : workload.other_streams) indices.insert(other.device().index());
  const bool reaches_memory =
      cache == Cache::cold || traffic_bytes(workload) * static_cast<double>(workload.items) >
                                  gpu->attribute(cudaDevAttrL2CacheSize);
  RateLimits limits;
  for (const int index : indices) {
    limits.any += gpu_rate_limit(Device::cuda(index), counted_bytes(workload));
    if (reaches_memory) limits.memory += memory_peak(Device::cuda(index));
    if (workload.link_bytes != 0) limits.link += link_peak(Device::cuda(index));
  }
  return limits;
}

double counted_bytes(const Workload& workload) {
  if (workload.bytes != 0) return static_cast<double>(workload.bytes);
  const double traffic = traffic_bytes(workload);
  return traffic != 0 ? traffic : static_cast<double>(workload.link_bytes);
}

std::map<std::string, double> rates_of(const Workload& workload, double item_ns,
                                       const RateLimits& limits) {
  std::map<std::string, double> rates;
  const auto add = [&](const char* counter, double amount, double over) {
    if (amount > 0 && over > 0) rates[counter] = amount / item_ns * 1e9 / over;
  };
  add("elements_per_second", static_cast<double>(workload.elements), 1);
  add("flop_per_second", workload.flop, 1);
  add("bytes_per_second", counted_bytes(workload), 1);
  add("memory_share", traffic_bytes(workload), limits.memory);
  add("link_share", static_cast<double>(workload.link_bytes), limits.link);
  return rates;
}

}  // namespace allocbench::detail
