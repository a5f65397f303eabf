#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <cstring>

#include <allocbench/system/float_formats.hpp>

// `stream_copy` that changes the elements' type on the way. A `Kind` converts one element with
// `one`, and with AVX2 makes half a cache line with `half_line`.

namespace allocbench::detail {

/// Where written lines end up.
enum class Stores {
  streaming,  ///< In memory.
  /// In the last-level cache, where a GPU reads them without touching memory. From a core's own
  /// cache it would read them at half the speed. On a CPU without CLDEMOTE they stay there.
  demoting,
};

/// Writes `bytes` at `to`. Meanwhile it prefetches as much as it reads from `next`, which may be
/// any address.
using StreamCast = void (*)(std::byte* to, const std::byte* from, std::size_t bytes,
                            const std::byte* next, Stores stores);

template <class ToFormat, class FromFormat>
struct FloatCast {
  using To = typename ToFormat::Bits;
  using From = typename FromFormat::Bits;
  static To one(From from) noexcept { return ToFormat::put(FromFormat::get(from)); }
#if defined(__x86_64__)
  [[gnu::target("avx2")]] static Words half_line(const std::byte* from) noexcept {
    return ToFormat::template fill<FromFormat>(from);
  }
#endif
};

/// From integers of 64 bits to those of 32.
struct LowWords {
  using To = std::uint32_t;
  using From = std::uint64_t;
  static To one(From from) noexcept { return static_cast<To>(from); }
#if defined(__x86_64__)
  [[gnu::target("avx2")]] static Words half_line(const std::byte* from) noexcept {
    Words packed;
    __asm__("vshufps $0x88, %2, %1, %0"
            : "=x"(packed)
            : "x"(Float32::load(from)), "x"(Float32::load(from + 32)));
    return in_order(packed);
  }
#endif
};

struct SameBytes {
  using To = std::byte;
  using From = std::byte;
#if defined(__x86_64__)
  [[gnu::target("avx2")]] static Words half_line(const std::byte* from) noexcept {
    return Float32::load(from);
  }
#endif
};

template <class Kind>
constexpr std::size_t source_bytes(std::size_t bytes) noexcept {
  return bytes / sizeof(typename Kind::To) * sizeof(typename Kind::From);
}

template <class Kind>
void cast_each(std::byte* to, const std::byte* from, std::size_t bytes) noexcept {
  for (std::size_t done = 0; done < bytes; done += sizeof(typename Kind::To)) {
    const auto value = Kind::one(read_bits<typename Kind::From>(from + source_bytes<Kind>(done)));
    std::memcpy(to + done, &value, sizeof value);
  }
}

template <>
inline void cast_each<SameBytes>(std::byte* to, const std::byte* from, std::size_t bytes) noexcept {
  if (bytes != 0) std::memcpy(to, from, bytes);
}

#if defined(__x86_64__)
template <class Kind, Stores stores>
[[gnu::target("avx2,prfchw"),
  gnu::always_inline]] inline void cast_line(std::byte* to, const std::byte* from,
                                             std::uintptr_t next) noexcept {
  constexpr std::size_t step = source_bytes<Kind>(cache_line);
  for (std::size_t ahead = 0; ahead < step; ahead += cache_line)
    __builtin_prefetch(reinterpret_cast<const void*>(next + ahead), 0, /*second level*/ 2);
  const Words low = Kind::half_line(from);
  const Words high = Kind::half_line(from + (step / 2));
  if constexpr (stores == Stores::streaming) {
    auto* target = reinterpret_cast<HalfLine*>(to);
    __asm__ __volatile__("vmovntdq %1, %0" : "=m"(target[0]) : "x"(low));
    __asm__ __volatile__("vmovntdq %1, %0" : "=m"(target[1]) : "x"(high));
  } else {
    __builtin_prefetch(reinterpret_cast<void*>(reinterpret_cast<std::uintptr_t>(to) + 2048),
                       /*write*/ 1);
    std::memcpy(to, &low, sizeof low);
    std::memcpy(to + sizeof low, &high, sizeof high);
    __asm__ __volatile__("cldemote (%0)" : : "r"(to) : "memory");
  }
}

/// A long stretch is read in several parts at once, which keeps more of the prefetcher busy.
template <class Kind, Stores stores>
[[gnu::target("avx2,prfchw")]] void cast_lines(std::byte* to, const std::byte* from,
                                               std::size_t lines, std::uintptr_t next) noexcept {
  constexpr std::size_t step = source_bytes<Kind>(cache_line);
  constexpr std::size_t parts = 4;
  constexpr std::size_t long_lines = 1024;
  const std::size_t part = lines >= long_lines ? lines / parts : 0;
  for (std::size_t first = 0; first < part; ++first) {
    for (std::size_t i = first; i < parts * part; i += part)
      cast_line<Kind, stores>(to + (i * cache_line), from + (i * step), next + (i * step));
  }
  for (std::size_t i = parts * part; i < lines; ++i)
    cast_line<Kind, stores>(to + (i * cache_line), from + (i * step), next + (i * step));
}
#endif

/// A StreamCast. `to` is aligned to its elements. Call `finish_stream_copies` afterwards.
template <class Kind>
void stream_cast(std::byte* to, const std::byte* from, std::size_t bytes,
                 [[maybe_unused]] const std::byte* next, [[maybe_unused]] Stores stores) noexcept {
  std::size_t done = 0;
#if defined(__x86_64__)
  if (__builtin_cpu_supports("avx2")) {
    done = std::min(bytes, (0 - reinterpret_cast<std::uintptr_t>(to)) % cache_line);
    cast_each<Kind>(to, from, done);
    const std::size_t lines = (bytes - done) / cache_line;
    const auto cast = stores == Stores::streaming ? cast_lines<Kind, Stores::streaming>
                                                  : cast_lines<Kind, Stores::demoting>;
    cast(to + done, from + source_bytes<Kind>(done), lines, reinterpret_cast<std::uintptr_t>(next));
    done += lines * cache_line;
  }
#endif
  cast_each<Kind>(to + done, from + source_bytes<Kind>(done), bytes - done);
}

/// memcpy, with either kind of stores. Call `finish_stream_copies` afterwards.
inline void copy_with(Stores stores, std::byte* to, const std::byte* from,
                      std::size_t bytes) noexcept {
  if (stores == Stores::streaming) return stream_copy(to, from, bytes);
  stream_cast<SameBytes>(to, from, bytes, from + std::min<std::size_t>(bytes, 2048), stores);
}

}  // namespace allocbench::detail
