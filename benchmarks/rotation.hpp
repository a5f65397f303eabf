#pragma once

#include <algorithm>
#include <cstddef>

#include "family.hpp"

namespace allocbench::suite {

/// A random source for copies. In host memory it has enough windows that each has left the CPU's
/// cache before its turn comes again.
class RotatingSource {
 public:
  RotatingSource(Row& row, std::size_t window_bytes, MemoryKind kind)
      : window_bytes_(window_bytes),
        stride_(detail::round_up(window_bytes, default_alignment)),
        windows_(kind == MemoryKind::device ? 1 : (rotation_bytes() + stride_ - 1) / stride_),
        all_(random_buffer(row, {(stride_ * (windows_ - 1)) + window_bytes}, kind)) {}

  Bytes all() const noexcept { return all_; }
  std::size_t windows() const noexcept { return windows_; }
  Bytes window(std::size_t index) const { return all_.part(index * stride_, window_bytes_); }

  /// Moves on, and returns the window's index.
  std::size_t advance() noexcept { return current_ = current_ + 1 == windows_ ? 0 : current_ + 1; }
  /// What the current window holds.
  Pattern pattern() const noexcept { return {Pattern{}.seed, current_ * stride_}; }
  const char* note() const noexcept {
    return all_.kind() == MemoryKind::device ? "" : "host source rotated";
  }

 private:
  /// Twice the last-level cache, within what a row can afford to set up.
  static std::size_t rotation_bytes() {
    const std::size_t cache = detail::last_level_cache_bytes();
    return std::clamp(2 * cache, std::size_t{64} << 20, std::size_t{512} << 20);
  }

  std::size_t window_bytes_;
  std::size_t stride_;
  std::size_t windows_;
  Bytes all_;
  std::size_t current_ = 0;
};

}  // namespace allocbench::suite
