#pragma once

#include <cstddef>
#include <cstdint>
#include <type_traits>

#include <allocbench/tensor/detail/mix.hpp>

namespace allocbench {

/// `random_word(seed, index)`: 64 random bits, the same on every machine and in a kernel.
using detail::random_word;

/// Element `index` of memory that `fill_pattern` filled from `seed`, at offset zero.
template <class T>
__host__ __device__ T pattern_element(std::uint64_t seed, std::size_t index) noexcept {
  static_assert(std::is_integral_v<T> && sizeof(T) <= sizeof seed);
  constexpr std::size_t in_a_word = sizeof seed / sizeof(T);
  return static_cast<T>(random_word(seed, index / in_a_word) >>
                        (index % in_a_word * sizeof(T) * 8));
}

}  // namespace allocbench
