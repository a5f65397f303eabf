#pragma once

#include <algorithm>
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

/// The Box-Muller transform, with what every element shares worked out once.
template <class T>
class NormalPairs {
 public:
  /// Mixing the seed keeps the sequences of nearby seeds apart.
  explicit NormalPairs(const Normal& normal) noexcept
      : seed_(random_word(normal.seed, 0)),
        mean_(static_cast<Real>(normal.mean)),
        deviation_(static_cast<Real>(normal.deviation)) {}

  /// Writes elements `2 * pair` and `2 * pair + 1`.
  __host__ __device__ void write(T* data, std::size_t count, std::size_t pair) const {
    const std::uint64_t first = random_word(seed_, 2 * pair);
    const std::uint64_t second = wide ? random_word(seed_, (2 * pair) + 1) : first << 32;
    const Real radius = deviation_ * std::sqrt(-2 * std::log(fraction(first) + unit));
    const Real half_turns = 2 * fraction(second);
    Real sine = 0;
    Real cosine = 0;
#ifdef __CUDA_ARCH__
    sincospi(half_turns, &sine, &cosine);
#else
    const Real angle = half_turns * static_cast<Real>(3.141592653589793);
    sine = std::sin(angle);
    cosine = std::cos(angle);
#endif
    data[2 * pair] = static_cast<T>(mean_ + (radius * cosine));
    if ((2 * pair) + 1 < count) data[(2 * pair) + 1] = static_cast<T>(mean_ + (radius * sine));
  }

 private:
  static constexpr bool wide = std::is_same_v<T, double>;
  using Real = std::conditional_t<wide, double, float>;
  static constexpr int bits = wide ? 53 : 24;
  static constexpr Real unit = Real{1} / static_cast<Real>(1ULL << bits);

  /// From 0 to just under 1.
  __host__ __device__ static Real fraction(std::uint64_t word) {
    using Whole = std::conditional_t<wide, std::uint64_t, std::uint32_t>;
    return static_cast<Real>(static_cast<Whole>(word >> (64 - bits))) * unit;
  }

  std::uint64_t seed_;
  Real mean_;
  Real deviation_;
};

template <class T>
__global__ void fill_normal(T* data, std::size_t count, NormalPairs<T> source) {
  for (std::size_t pair = thread_index(); 2 * pair < count; pair += thread_count())
    source.write(data, count, pair);
}

}  // namespace detail

/// Normally distributed values: in stream order on a device, at once on the host. An element
/// depends only on the seed and its flat position; the host and a GPU agree up to rounding.
template <class T, class... Where>
Tensor<T> normal(const Shape& shape, const Normal& distribution, Where&&... where) {
  static_assert(!std::is_integral_v<T>, "normal needs a floating-point element");
  Tensor<T> tensor = detail::empty_to_fill<T>(shape, Placement(std::forward<Where>(where)...));
  const std::size_t pairs = (tensor.size() + 1) / 2;
  const detail::NormalPairs<T> source{distribution};
  if (const auto& stream = tensor.stream(); stream && tensor.kind() == MemoryKind::device) {
    // Once the GPU is full, it is quicker for each thread to write several pairs.
    const std::size_t threads = std::max(std::min(pairs, std::size_t{1} << 18), pairs / 8);
    detail::launch("normal", detail::fill_normal<T>, threads, *stream, tensor.data(), tensor.size(),
                   source);
  } else {
    for (std::size_t pair = 0; pair < pairs; ++pair)
      source.write(tensor.data(), tensor.size(), pair);
  }
  return tensor;
}

}  // namespace allocbench
