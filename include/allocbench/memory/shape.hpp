#pragma once

#include <array>
#include <cstdint>
#include <limits>
#include <stdexcept>
#include <string>
#include <type_traits>
#include <vector>

namespace allocbench {

/// The extents of a row-major tensor. The default is one extent of zero.
class Shape {
 public:
  static constexpr std::size_t max_rank = 8;

  Shape() = default;

  /// Throws if an extent is negative, or their product overflows.
  template <class... Extents, class = std::enable_if_t<(std::is_integral_v<Extents> && ...)>>
  Shape(Extents... extents) : rank_(0), size_(1) {
    (append(extents), ...);
  }

  explicit Shape(const std::vector<std::int64_t>& extents) : rank_(0), size_(1) {
    for (const std::int64_t extent : extents) append(extent);
  }

  std::size_t rank() const noexcept { return rank_; }
  /// The number of elements.
  std::size_t size() const noexcept { return size_; }
  /// Needs `axis < rank()`.
  std::size_t operator[](std::size_t axis) const noexcept { return extents_[axis]; }

  /// Throws if that many bytes overflow.
  std::size_t bytes(std::size_t element_bytes) const {
    if (size_ > limit / element_bytes) {
      throw std::length_error("shape " + name() + " of " + std::to_string(element_bytes) +
                              "-byte elements overflows a 63-bit size");
    }
    return size_ * element_bytes;
  }

  /// The flat position of an element. Throws std::out_of_range unless the indices name one.
  template <class... Indices>
  std::size_t offset(Indices... indices) const {
    static_assert((std::is_integral_v<Indices> && ...), "indices are integers");
    bool inside = sizeof...(indices) == rank_;
    std::size_t axis = 0;
    std::size_t flat = 0;
    // A negative index converts to a huge one.
    ((inside = inside && static_cast<std::size_t>(indices) < extents_[axis],
      flat = (flat * extents_[axis++]) + static_cast<std::size_t>(indices)),
     ...);
    if (!inside) refuse_index(indices...);
    return flat;
  }

  /// "2048x2048".
  std::string name() const {
    std::string text;
    for (std::size_t axis = 0; axis < rank_; ++axis)
      text += (axis == 0 ? "" : "x") + std::to_string(extents_[axis]);
    return text;
  }

  friend bool operator==(const Shape& a, const Shape& b) noexcept {
    return a.rank_ == b.rank_ && a.extents_ == b.extents_;
  }
  friend bool operator!=(const Shape& a, const Shape& b) noexcept { return !(a == b); }

 private:
  static constexpr std::size_t limit = std::numeric_limits<std::int64_t>::max();

  template <class Extent>
  void append(Extent extent) {
    if (rank_ == max_rank) throw std::invalid_argument("a shape has at most 8 extents");
    if constexpr (std::is_signed_v<Extent>) {
      if (extent < 0)
        throw std::invalid_argument("a shape cannot have the negative extent " +
                                    std::to_string(extent));
    }
    extents_[rank_++] = static_cast<std::size_t>(extent);
    if (size_ != 0 && extents_[rank_ - 1] > limit / size_) {
      throw std::length_error("shape " + name() + " overflows a 63-bit element count");
    }
    size_ *= extents_[rank_ - 1];
  }

  template <class... Indices>
  [[noreturn, gnu::noinline, gnu::cold]] void refuse_index(Indices... indices) const {
    std::string text;
    ((text += (text.empty() ? "" : ", ") + std::to_string(indices)), ...);
    throw std::out_of_range("index (" + text + ") is outside shape " + name());
  }

  std::array<std::size_t, max_rank> extents_{};
  std::size_t rank_ = 1;
  std::size_t size_ = 0;
};

}  // namespace allocbench
