#include <algorithm>
#include <cmath>
#include <cstring>
#include <limits>
#include <string>
#include <vector>

#include <allocbench/suite/verify_normal.hpp>

namespace allocbench {
namespace {

constexpr std::size_t runs = 16;
constexpr std::size_t run_length = 256;

/// An IEEE 754 binary format.
struct Format {
  int exponent_bits;
  int fraction_bits;

  /// Not a number for an infinity too.
  double decode(std::uint64_t bits) const {
    const std::uint64_t one = std::uint64_t{1} << fraction_bits;
    const int top = (1 << exponent_bits) - 1;
    const int exponent = static_cast<int>(bits >> fraction_bits) & top;
    if (exponent == top) return std::numeric_limits<double>::quiet_NaN();
    const std::uint64_t digits = (bits % one) + (exponent == 0 ? 0 : one);
    const double size =
        std::ldexp(static_cast<double>(digits), std::max(exponent, 1) - (top / 2) - fraction_bits);
    return bits >> (exponent_bits + fraction_bits) != 0 ? -size : size;
  }
};

Format format_of(ElementType dtype) {
  if (dtype == ElementType::float16) return {5, 10};
  if (dtype == ElementType::bfloat16) return {8, 7};
  if (dtype == ElementType::float32) return {8, 23};
  if (dtype == ElementType::float64) return {11, 52};
  throw std::invalid_argument("verify_normal takes no " + std::string{name(dtype)} + " elements");
}

/// The generator in its usual, stateful form, so that a fault in `random_word` shows too.
class SplitMix64 {
 public:
  explicit SplitMix64(std::uint64_t seed, std::uint64_t skipped = 0)
      : state_(seed + (skipped * step)) {}

  std::uint64_t next() {
    std::uint64_t mixed = state_ += step;
    mixed ^= mixed >> 30;
    mixed *= 0xBF58476D1CE4E5B9ULL;
    mixed ^= mixed >> 27;
    mixed *= 0x94D049BB133111EBULL;
    return mixed ^ (mixed >> 31);
  }

 private:
  static constexpr std::uint64_t step = 0x9E3779B97F4A7C15ULL;
  std::uint64_t state_;
};

struct Reference {
  double value;
  double tolerance;
};

/// Box-Muller in double precision. Two neighbours share a radius and an angle, which come from the
/// top 53 bits of two words for doubles, and otherwise from the top 24 bits of a word's halves.
Reference reference(ElementType dtype, std::uint64_t seed, std::size_t index) {
  const bool wide = dtype == ElementType::float64;
  const int bits = wide ? 53 : 24;
  SplitMix64 words{SplitMix64{seed}.next(), index - (index % 2)};
  const std::uint64_t word = words.next();
  const std::uint64_t radius_bits = word >> (64 - bits);
  const std::uint64_t angle_bits = wide ? words.next() >> 11 : (word & 0xFFFFFFFF) >> 8;
  const double radius =
      std::sqrt(-2 * std::log(std::ldexp(static_cast<double>(radius_bits + 1), -bits)));
  const double angle = 2 * std::acos(-1.0) * std::ldexp(static_cast<double>(angle_bits), -bits);
  const double value = radius * (index % 2 == 0 ? std::cos(angle) : std::sin(angle));
  // An error in the angle grows with the radius, and one in the logarithm as the radius shrinks.
  const double arithmetic = std::ldexp(64 * (radius + (1 / std::max(radius, 0.01))), -bits);
  return {value, arithmetic + std::ldexp(std::abs(value), -format_of(dtype).fraction_bits)};
}

struct Element {
  std::size_t index;
  double value;
};

/// Every element of a small tensor, and evenly spread runs of a larger one.
std::vector<Element> sample(ConstBytes memory, ElementType dtype,
                            const std::optional<StreamRef>& stream) {
  const Format format = format_of(dtype);
  const std::size_t width = width_of(dtype);
  const std::size_t count = memory.size() / width;
  const bool all = count <= runs * run_length;
  const std::size_t length = all ? count : run_length;
  std::vector<Element> elements;
  std::vector<std::byte> bytes(length * width);
  for (std::size_t run = 0; length != 0 && run < (all ? 1 : runs); ++run) {
    const std::size_t first = (count - length) * run / (runs - 1);
    const std::byte* from = memory.data() + (first * width);
    if (stream) {
      check(cudaMemcpyAsync(bytes.data(), from, bytes.size(), cudaMemcpyDefault, *stream),
            "cudaMemcpyAsync");
      stream->synchronize();
      from = bytes.data();
    }
    for (std::size_t i = 0; i < length; ++i) {
      std::uint64_t bits = 0;
      std::memcpy(&bits, from + (i * width), width);
      elements.push_back({first + i, format.decode(bits)});
    }
  }
  return elements;
}

/// Allows eight standard errors. Too few elements have no moments worth the name.
void verify_moments(const std::vector<Element>& elements) {
  if (elements.size() < run_length) return;
  const auto count = static_cast<double>(elements.size());
  double mean = 0;
  double square = 0;
  for (const Element& element : elements) {
    mean += element.value / count;
    square += element.value * element.value / count;
  }
  const double variance = square - (mean * mean);
  if (std::abs(mean) <= 8 / std::sqrt(count) && std::abs(variance - 1) <= 8 * std::sqrt(2 / count))
    return;
  throw Mismatch("wrong data: a standard normal tensor has mean " + std::to_string(mean) +
                 " and variance " + std::to_string(variance));
}

}  // namespace

void verify_normal(ConstBytes memory, ElementType dtype, std::uint64_t seed,
                   std::optional<StreamRef> stream) {
  if (!stream && memory.kind() == MemoryKind::device)
    throw std::invalid_argument("device memory cannot be verified without a stream");
  const std::vector<Element> elements = sample(memory, dtype, stream);
  verify_moments(elements);
  for (const Element& element : elements) {
    const Reference expected = reference(dtype, seed, element.index);
    if (std::abs(element.value - expected.value) <= expected.tolerance) continue;
    throw Mismatch("wrong data at byte offset " + std::to_string(element.index * width_of(dtype)) +
                   " of " + std::to_string(memory.size()) + ": " + std::to_string(element.value) +
                   ", where normal gives " + std::to_string(expected.value));
  }
}

}  // namespace allocbench
