#pragma once

#include <cstddef>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include <allocbench/memory/shape.hpp>

namespace allocbench {

/// The last part of a row's name: a number of bytes, or a shape whose element is --dtype.
class Size {
 public:
  static constexpr std::size_t max_amount = std::size_t{1} << 50;
  static constexpr std::size_t max_list = 256;

  /// Reads "4096", "4KiB", "4 kib", "4K", "1MB", "1.5GiB" or "500000x1000". KiB and K are 1024
  /// bytes, and KB is 1000. Throws std::invalid_argument, naming the cause.
  static Size parse(std::string_view text);
  /// Sizes with commas between. Repeats are dropped.
  static std::vector<Size> parse_list(std::string_view text);

  /// One spelling for each size, so "4096" and "4 kib" are both "4KiB".
  std::string name() const;
  std::size_t bytes(std::size_t element_bytes) const;
  /// The shape, if it was given as one.
  const std::optional<Shape>& shape() const noexcept { return shape_; }

 private:
  std::size_t bytes_ = 0;
  std::optional<Shape> shape_;
};

}  // namespace allocbench
