#pragma once

#include <cmath>
#include <cstdint>
#include <type_traits>

#include <allocbench/tensor/detail/launch.cuh>
#include <allocbench/tensor/detail/mix.hpp>
#include <allocbench/tensor/tensor.hpp>

namespace allocbench {

/// A normal distribution and a seed. A bare seed converts to the standard normal.
struct Normal {
  Normal(std::uint64_t seed_value, double mean_value = 0, double deviation_value = 1) noexcept
      : seed(seed_value), mean(mean_value), deviation(deviation_value) {}
  std::uint64_t seed;
  double mean;
  double deviation;
};

namespace detail {

/// Writes elements `2 * pair` and `2 * pair + 1`, by the Box-Muller transform.
template <class T>
__host__ __device__ void normal_pair(T* data, std::size_t count, std::size_t pair,
                                     const Normal& normal) {
  constexpr bool wide = std::is_same_v<T, double>;
  using Real = std::conditional_t<wide, double, float>;
  constexpr int bits = wide ? 53 : 24;
  constexpr Real unit = Real{1} / static_cast<Real>(1ULL << bits);
  // Mixing the seed keeps the sequences of nearby seeds apart.
  const std::uint64_t seed = random_word(normal.seed, 0);
  const std::uint64_t first = random_word(seed, 2 * pair);
  const std::uint64_t second = wide ? random_word(seed, (2 * pair) + 1) : first << 32;
  const Real radius =
      static_cast<Real>(normal.deviation) *
      std::sqrt(-2 * std::log(static_cast<Real>((first >> (64 - bits)) + 1) * unit));
  const Real angle =
      static_cast<Real>(second >> (64 - bits)) * unit * static_cast<Real>(6.283185307179586);
  const auto mean = static_cast<Real>(normal.mean);
  data[2 * pair] = static_cast<T>(mean + (radius * std::cos(angle)));
  if ((2 * pair) + 1 < count)
    data[(2 * pair) + 1] = static_cast<T>(mean + (radius * std::sin(angle)));
}

template <class T>
__global__ void fill_normal(T* data, std::size_t count, Normal normal) {
  for (std::size_t pair = thread_index(); 2 * pair < count; pair += thread_count())
    normal_pair(data, count, pair, normal);
}

}  // namespace detail

/// Normally distributed values: in stream order on a device, at once on the host. An element
/// depends only on the seed and its flat position; the host and a GPU agree up to rounding.
template <class T, class... Where>
Tensor<T> normal(const Shape& shape, const Normal& distribution, Where&&... where) {
  static_assert(!std::is_integral_v<T>, "normal needs a floating-point element");
  Tensor<T> tensor = empty<T>(shape, std::forward<Where>(where)...);
  const std::size_t pairs = (tensor.size() + 1) / 2;
  if (const auto& stream = tensor.stream(); stream && tensor.kind() == MemoryKind::device) {
    detail::launch("normal", detail::fill_normal<T>, pairs, *stream, tensor.data(), tensor.size(),
                   distribution);
  } else {
    for (std::size_t pair = 0; pair < pairs; ++pair)
      detail::normal_pair(tensor.data(), tensor.size(), pair, distribution);
  }
  return tensor;
}

}  // namespace allocbench
