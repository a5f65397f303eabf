#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <cstring>

#include <allocbench/system/cpu.hpp>
#include <allocbench/system/limits.hpp>
#include <allocbench/system/stream_copy.hpp>

namespace allocbench::detail {

/// The last-level cache's size, if this CPU can demote lines to it; otherwise zero.
inline std::size_t demotion_cache_bytes() noexcept {
  return cpu_can_demote() ? last_level_cache_bytes() : 0;
}

#if defined(__x86_64__)
/// CLDEMOTE is a hint, and does nothing on CPUs that predate it.
[[gnu::target("avx2,prfchw")]] inline void demoting_copy_avx2(std::byte* to, const std::byte* from,
                                                              std::size_t bytes) noexcept {
  constexpr std::size_t ahead = 2048;
  std::size_t done = std::min(bytes, (0 - reinterpret_cast<std::uintptr_t>(to)) % cache_line);
  std::memcpy(to, from, done);
  for (; bytes - done >= cache_line; done += cache_line) {
    if (bytes - done > ahead) {
      __builtin_prefetch(from + done + ahead, /*write*/ 0, /*to the second level*/ 2);
      __builtin_prefetch(to + done + ahead, /*write*/ 1);
    }
    const UnalignedHalfLine* source = reinterpret_cast<const UnalignedHalfLine*>(from + done);
    auto* target = reinterpret_cast<HalfLine*>(to + done);
    target[0] = source[0];
    target[1] = source[1];
    __asm__ __volatile__("cldemote (%0)" : : "r"(target) : "memory");
  }
  std::memcpy(to + done, from + done, bytes - done);
}
#endif

/// memcpy that leaves the data in the last-level cache, where a GPU reads it without touching
/// memory. From a core's own cache, the GPU would read it at half the speed.
inline void demoting_copy(std::byte* to, const std::byte* from, std::size_t bytes) noexcept {
#if defined(__x86_64__)
  if (__builtin_cpu_supports("avx2")) return demoting_copy_avx2(to, from, bytes);
#endif
  std::memcpy(to, from, bytes);
}

/// Where written lines end up: in memory, or as `demoting_copy` leaves them.
enum class Stores { streaming, demoting };

inline auto copy_with(Stores stores) noexcept {
  return stores == Stores::demoting ? demoting_copy : stream_copy;
}

}  // namespace allocbench::detail
