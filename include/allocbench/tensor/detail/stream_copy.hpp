#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <cstring>

#if defined(__x86_64__)
#include <immintrin.h>
#endif

namespace allocbench::detail {

#if defined(__x86_64__)
/// Non-temporal stores write whole cache lines without reading them first.
[[gnu::target("avx2")]] inline void stream_copy_avx2(std::byte* to, const std::byte* from,
                                                     std::size_t bytes) noexcept {
  constexpr std::size_t line = 64;
  constexpr std::size_t ahead = 1024;
  std::size_t done = std::min(bytes, (0 - reinterpret_cast<std::uintptr_t>(to)) % line);
  std::memcpy(to, from, done);
  for (; bytes - done >= line; done += line) {
    // Hardware prefetch stops at each page boundary.
    if (bytes - done > ahead) __builtin_prefetch(from + done + ahead);
    const auto* source = reinterpret_cast<const __m256i*>(from + done);
    auto* target = reinterpret_cast<__m256i*>(to + done);
    const __m256i low = _mm256_loadu_si256(source);
    const __m256i high = _mm256_loadu_si256(source + 1);
    _mm256_stream_si256(target, low);
    _mm256_stream_si256(target + 1, high);
  }
  std::memcpy(to + done, from + done, bytes - done);
}
#endif

/// memcpy for data that this CPU will not read soon. Call `finish_stream_copies` before telling
/// another thread or a GPU about it.
inline void stream_copy(std::byte* to, const std::byte* from, std::size_t bytes) noexcept {
#if defined(__x86_64__)
  if (bytes >= 1024 && __builtin_cpu_supports("avx2")) return stream_copy_avx2(to, from, bytes);
#endif
  std::memcpy(to, from, bytes);
}

inline void finish_stream_copies() noexcept {
#if defined(__x86_64__)
  _mm_sfence();
#endif
}

}  // namespace allocbench::detail
