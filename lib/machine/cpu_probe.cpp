#include "cpu_probe.hpp"

#include <algorithm>
#include <array>
#include <chrono>
#include <cstdint>

namespace allocbench::detail {

double cpu_probe_ns() {
  std::array<double, 9> passes{};
  for (double& pass : passes) {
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
    pass = taken.count();
  }
  std::sort(passes.begin(), passes.end());
  return passes[passes.size() / 2];
}

}  // namespace allocbench::detail
