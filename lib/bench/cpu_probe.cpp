#include "cpu_probe.hpp"

#include <chrono>
#include <cstdint>

#include <allocbench/timing/series.hpp>

namespace allocbench::detail {

double cpu_probe_ns() {
  Series passes;
  while (passes.size() < 9) {
    std::uint64_t sums[6] = {};
    const auto start = std::chrono::steady_clock::now();
#pragma GCC unroll 8
    for (std::uint64_t i = 0; i < 16384; ++i) {
#pragma GCC unroll 6
      for (std::uint64_t& sum : sums) {
        sum += i;
        __asm__ __volatile__("" : "+r"(sum));
      }
    }
    const std::chrono::duration<double, std::nano> taken = std::chrono::steady_clock::now() - start;
    passes.add(taken.count());
  }
  return passes.quantile(0.5);
}

}  // namespace allocbench::detail
