#pragma once

#include <cstdint>

#include <cuda_runtime_api.h>

namespace allocbench::detail {

/// The `index`th output of the SplitMix64 generator that starts from `seed`. Any output can be had
/// directly, so threads share no state.
__host__ __device__ inline std::uint64_t random_word(std::uint64_t seed,
                                                     std::uint64_t index) noexcept {
  std::uint64_t word = seed + ((index + 1) * 0x9E3779B97F4A7C15ULL);
  word = (word ^ (word >> 30)) * 0xBF58476D1CE4E5B9ULL;
  word = (word ^ (word >> 27)) * 0x94D049BB133111EBULL;
  return word ^ (word >> 31);
}

}  // namespace allocbench::detail
