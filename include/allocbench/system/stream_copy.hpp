#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <cstring>

// Vector types and assembly stand in for <immintrin.h>, which nvcc 12.0 to 12.4 cannot read with
// some releases of g++.

namespace allocbench::detail {

#if defined(__x86_64__)
inline constexpr std::size_t cache_line = 64;

/// One AVX register, which may alias anything.
using HalfLine [[gnu::vector_size(cache_line / 2), gnu::may_alias]] = long long;
using UnalignedHalfLine [[gnu::vector_size(cache_line / 2), gnu::may_alias, gnu::aligned(1)]] =
    long long;

/// Non-temporal stores write a whole cache line without reading it first.
[[gnu::target("avx2")]] inline void stream_line(std::byte* to, const std::byte* from) noexcept {
  const UnalignedHalfLine* source = reinterpret_cast<const UnalignedHalfLine*>(from);
  auto* target = reinterpret_cast<HalfLine*>(to);
  const HalfLine low = source[0];
  const HalfLine high = source[1];
  __asm__ __volatile__("vmovntdq %1, %0" : "=m"(target[0]) : "x"(low));
  __asm__ __volatile__("vmovntdq %1, %0" : "=m"(target[1]) : "x"(high));
}

/// Hardware prefetch stops at each page boundary, so copy several pages at once, or else prefetch.
[[gnu::target("avx2")]] inline void stream_copy_avx2(std::byte* to, const std::byte* from,
                                                     std::size_t bytes, bool interleave) noexcept {
  constexpr std::size_t ahead = 1024;
  constexpr std::size_t page = 4096;
  constexpr std::size_t group = 4 * page;
  std::size_t done = std::min(bytes, (0 - reinterpret_cast<std::uintptr_t>(to)) % cache_line);
  std::memcpy(to, from, done);
  for (; interleave && bytes - done >= group; done += group) {
    for (std::size_t column = done; column < done + page; column += 2 * cache_line) {
      for (std::size_t at = column; at < column + group; at += page) {
        stream_line(to + at, from + at);
        stream_line(to + at + cache_line, from + at + cache_line);
      }
    }
  }
  for (; bytes - done >= cache_line; done += cache_line) {
    if (bytes - done > ahead) __builtin_prefetch(from + done + ahead);
    stream_line(to + done, from + done);
  }
  std::memcpy(to + done, from + done, bytes - done);
}
#endif

/// memcpy for data that this CPU will not read soon. Call `finish_stream_copies` before telling
/// another thread or a GPU about it.
inline void stream_copy(std::byte* to, const std::byte* from, std::size_t bytes) noexcept {
#if defined(__x86_64__)
  if (bytes >= 1024 && __builtin_cpu_supports("avx2")) {
    // On AMD, loads stall behind stores to the same offset in another page.
    return stream_copy_avx2(to, from, bytes, /*interleave=*/__builtin_cpu_is("intel") != 0);
  }
#endif
  std::memcpy(to, from, bytes);
}

inline void finish_stream_copies() noexcept {
#if defined(__x86_64__)
  __asm__ __volatile__("sfence" : : : "memory");
#endif
}

}  // namespace allocbench::detail
