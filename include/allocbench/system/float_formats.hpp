#pragma once

#include <cstddef>
#include <cstdint>
#include <cstring>

#include <allocbench/system/stream_copy.hpp>

// The CPU's conversions of each float format to and from `float`, rounding to nearest even. `get`
// and `put` take one element. With AVX2, `load` reads eight, and `fill` converts as many of another
// format as make half a cache line.

namespace allocbench::detail {

template <class T>
T read_bits(const void* from) noexcept {
  T value;
  std::memcpy(&value, from, sizeof value);
  return value;
}

inline float float_with(std::uint32_t bits) noexcept { return read_bits<float>(&bits); }

#if defined(__x86_64__)
using Words [[gnu::vector_size(32)]] = std::uint32_t;
using FourWords [[gnu::vector_size(16)]] = std::uint32_t;

template <std::size_t bytes>
const char (&memory_at(const std::byte* address) noexcept)[bytes] {
  return *reinterpret_cast<const char (*)[bytes]>(address);
}

[[gnu::target("avx2")]] inline Words joined(FourWords low, FourWords high) noexcept {
  Words both;
  __asm__("vinsertf128 $1, %2, %t1, %0" : "=x"(both) : "x"(low), "x"(high));
  return both;
}

/// Packing works within each half of a register, and this puts the quarters back in order.
[[gnu::target("avx2")]] inline Words in_order(Words packed) noexcept {
  __asm__("vpermq $0xD8, %0, %0" : "+x"(packed));
  return packed;
}
#endif

struct Float32 {
  using Bits = float;
  static float get(float value) noexcept { return value; }
  static float put(float value) noexcept { return value; }
#if defined(__x86_64__)
  [[gnu::target("avx2")]] static Words load(const std::byte* from) noexcept {
    Words floats;
    __asm__("vmovups %1, %0" : "=x"(floats) : "m"(memory_at<32>(from)));
    return floats;
  }
  template <class From>
  [[gnu::target("avx2")]] static Words fill(const std::byte* from) noexcept {
    return From::load(from);
  }
#endif
};

struct Float64 {
  using Bits = double;
  static float get(double value) noexcept { return static_cast<float>(value); }
#if defined(__x86_64__)
  [[gnu::target("avx2")]] static Words load(const std::byte* from) noexcept {
    FourWords low;
    FourWords high;
    __asm__("vcvtpd2psy %1, %0" : "=x"(low) : "m"(memory_at<32>(from)));
    __asm__("vcvtpd2psy %1, %0" : "=x"(high) : "m"(memory_at<32>(from + 32)));
    return joined(low, high);
  }
#endif
};

struct Bfloat16 {
  using Bits = std::uint16_t;
  static float get(Bits bits) noexcept { return float_with(std::uint32_t{bits} << 16); }
  /// A NaN has every bit set, as from PyTorch's vector code.
  static Bits put(float value) noexcept {
    const auto bits = read_bits<std::uint32_t>(&value);
    if ((bits & 0x7FFFFFFF) > 0x7F800000) return 0xFFFF;
    return static_cast<Bits>((bits + 0x7FFF + (bits >> 16 & 1)) >> 16);
  }
#if defined(__x86_64__)
  [[gnu::target("avx2")]] static Words load(const std::byte* from) noexcept {
    Words words;
    __asm__("vpmovzxwd %1, %0" : "=x"(words) : "m"(memory_at<16>(from)));
    return words << 16U;
  }
  [[gnu::target("avx2")]] static Words rounded(Words floats) noexcept {
    Words is_nan;
    __asm__("vcmpunordps %1, %1, %0" : "=x"(is_nan) : "x"(floats));
    return ((floats + 0x7FFFU + (floats >> 16U & 1U)) | is_nan) >> 16U;
  }
  template <class From>
  [[gnu::target("avx2")]] static Words fill(const std::byte* from) noexcept {
    const Words low = rounded(From::load(from));
    const Words high = rounded(From::load(from + (8 * sizeof(typename From::Bits))));
    Words packed;
    __asm__("vpackusdw %2, %1, %0" : "=x"(packed) : "x"(low), "x"(high));
    return in_order(packed);
  }
#endif
};

/// Every CPU with AVX2 has F16C's conversions, whose bits the plain code gives too.
struct Float16 {
  using Bits = std::uint16_t;
  static float get(Bits bits) noexcept {
    const std::uint32_t code = bits & 0x7FFFU;
    float size = float_with((code << 13) + (112U << 23));
    if (code < 0x400) size = static_cast<float>(code) * 0x1p-24F;
    if (code >= 0x7C00) size = float_with((code << 13) | (code > 0x7C00 ? 0x7FC00000 : 0x7F800000));
    return float_with(read_bits<std::uint32_t>(&size) | ((bits & 0x8000U) << 16));
  }
  static Bits put(float value) noexcept {
    const auto bits = read_bits<std::uint32_t>(&value);
    const std::uint32_t size = bits & 0x7FFFFFFF;
    std::uint32_t code = (size - (112U << 23) + 0xFFF + (size >> 13 & 1)) >> 13;
    if (size < 113U << 23) {
      // The sum's last place is one step of the subnormals, so the addition rounds for us.
      const float sum = float_with(size) + 0.5F;
      code = read_bits<std::uint32_t>(&sum) & 0x7FF;
    }
    if (size >= 0x477FF000) code = size > 0x7F800000 ? 0x7E00 | (size >> 13 & 0x3FF) : 0x7C00;
    return static_cast<Bits>(code | (bits >> 16 & 0x8000));
  }
#if defined(__x86_64__)
  [[gnu::target("avx2")]] static Words load(const std::byte* from) noexcept {
    Words floats;
    __asm__("vcvtph2ps %1, %0" : "=x"(floats) : "m"(memory_at<16>(from)));
    return floats;
  }
  [[gnu::target("avx2")]] static FourWords rounded(Words floats) noexcept {
    FourWords halves;
    __asm__("vcvtps2ph $0, %1, %0" : "=x"(halves) : "x"(floats));
    return halves;
  }
  template <class From>
  [[gnu::target("avx2")]] static Words fill(const std::byte* from) noexcept {
    return joined(rounded(From::load(from)),
                  rounded(From::load(from + (8 * sizeof(typename From::Bits)))));
  }
#endif
};

}  // namespace allocbench::detail
