#include "limits.hpp"

#include <algorithm>
#include <thread>

namespace allocbench::detail {

double memory_peak(Device gpu) {
  const double clock_hz = gpu.attribute(cudaDevAttrMemoryClockRate) * 1e3;
  // No LPDDR has so quick a clock. The GB10 gives its transfer rate, which is doubled already.
  const bool is_transfer_rate = gpu.attribute(cudaDevAttrIntegrated) != 0 && clock_hz > 5.5e9;
  const double transfers = is_transfer_rate ? clock_hz : 2 * clock_hz;
  return transfers * gpu.attribute(cudaDevAttrGlobalMemoryBusWidth) / 8;
}

double gpu_rate_limit(Device gpu, double payload_bytes) {
  const double from_memory = memory_peak(gpu);  // Zero where the driver does not say.
  if (from_memory > 0 && payload_bytes > 2.0 * gpu.attribute(cudaDevAttrL2CacheSize))
    return from_memory;
  constexpr double bytes_a_cycle = 128;  // From a multiprocessor's L1 cache.
  return bytes_a_cycle * gpu.attribute(cudaDevAttrMultiProcessorCount) *
         gpu.attribute(cudaDevAttrClockRate) * 1e3;
}

double cpu_rate_limit() {
  constexpr double a_thread = 128 * 5e9;  // Two cache lines a cycle, at 5 GHz.
  return a_thread * std::max(std::thread::hardware_concurrency(), 1U);
}

}  // namespace allocbench::detail
