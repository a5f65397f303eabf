#pragma once

#include <algorithm>
#include <cstddef>

#include <allocbench/system/cpu.hpp>
#include <allocbench/system/limits.hpp>
#include <allocbench/transfer/copy_threads.hpp>

namespace allocbench {
namespace detail {

inline constexpr std::size_t default_slot_bytes = std::size_t{4} << 20;
inline constexpr std::size_t default_slots = 8;

/// Keeping an upload's ring in the last-level cache spares two of each byte's three trips through
/// memory. But a thread then copies half as fast, and the cache has other users.
inline bool ring_suits_cache(unsigned threads, std::size_t ring_bytes,
                             std::size_t cache_bytes = cpu_can_demote() ? last_level_cache_bytes()
                                                                        : 0) noexcept {
  return threads >= 12 && ring_bytes <= cache_bytes / 8;
}

/// Converting, or reading a file, needs this many to keep up with the link. Otherwise they ease
/// off.
inline unsigned default_stager_threads() { return std::min(allowed_copy_threads(), 16U); }

}  // namespace detail

struct StagerOptions {
  /// Copying threads, the caller among them.
  unsigned threads = detail::default_stager_threads();
  std::size_t slot_bytes = detail::default_slot_bytes;
  std::size_t slots = detail::default_slots;
};

}  // namespace allocbench
