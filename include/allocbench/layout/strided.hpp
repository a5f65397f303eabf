#pragma once

#include <cstdint>
#include <stdexcept>
#include <string>
#include <type_traits>
#include <vector>

#include <allocbench/memory/strided_view.hpp>

// Other views of the same memory. Each function takes a tensor or any view, and copies nothing.

namespace allocbench {

/// `count` rows or columns, from `first`.
struct Range {
  std::size_t first;
  std::size_t count;
};

/// A rectangle of a two-axis tensor, whose rows are contiguous.
template <class T>
struct Slice : Strided<T> {};

/// `count` indices of an axis, from `first` and `step` apart. A negative step runs backwards.
struct Steps {
  std::size_t first;
  std::size_t count;
  std::int64_t step = 1;
};

namespace detail {

inline std::vector<std::int64_t> extents_of(const Shape& shape) {
  std::vector<std::int64_t> extents(shape.rank());
  for (std::size_t axis = 0; axis < shape.rank(); ++axis)
    extents[axis] = static_cast<std::int64_t>(shape[axis]);
  return extents;
}

}  // namespace detail

/// Axis `i` of the result is axis `axes[i]` of the source. Throws std::invalid_argument unless
/// `axes` has each of them once.
template <class Source>
auto permute(Source&& source, const std::vector<std::size_t>& axes) {
  const auto whole = strided(source);
  auto result = whole;
  std::vector<std::int64_t> extents;
  unsigned seen = 0;
  for (const std::size_t axis : axes) {
    if (axis >= whole.shape.rank() || (seen >> axis & 1U) != 0) break;
    seen |= 1U << axis;
    result.strides[extents.size()] = whole.strides[axis];
    extents.push_back(static_cast<std::int64_t>(whole.shape[axis]));
  }
  if (axes.size() != whole.shape.rank() || extents.size() != axes.size())
    throw std::invalid_argument("permute needs each axis of shape " + whole.shape.name() + " once");
  result.shape = Shape{extents};
  return result;
}

/// Some of the indices of one axis. Throws std::out_of_range if the axis lacks any of them.
template <class Source>
auto slice_axis(Source&& source, std::size_t axis, Steps steps) {
  auto result = strided(source);
  const std::size_t extent = axis < result.shape.rank() ? result.shape[axis] : 0;
  const auto step = static_cast<std::size_t>(steps.step);
  const bool fits =
      steps.count == 0 || (steps.first < extent && step != 0 &&
                           steps.count - 1 <= (steps.step < 0 ? steps.first / (0 - step)
                                                              : (extent - 1 - steps.first) / step));
  if (axis >= result.shape.rank() || !fits) {
    throw std::out_of_range(std::to_string(steps.count) + " indices from " +
                            std::to_string(steps.first) + " in steps of " +
                            std::to_string(steps.step) + " do not fit axis " +
                            std::to_string(axis) + " of shape " + result.shape.name());
  }
  std::vector<std::int64_t> extents = detail::extents_of(result.shape);
  extents[axis] = static_cast<std::int64_t>(steps.count);
  result.shape = Shape{extents};
  if (result.shape.size() != 0)
    result.data += static_cast<std::int64_t>(steps.first) * result.strides[axis];
  if (steps.count > 1) result.strides[axis] *= steps.step;
  return result;
}

/// A rectangle of a tensor or View. Throws std::invalid_argument unless that has two axes, and
/// std::out_of_range unless it holds the rectangle.
template <class Source>
auto slice(Source& source, Range rows, Range columns) {
  const auto whole = source.view();
  using T = std::remove_pointer_t<decltype(whole.data())>;
  static_cast<void>(whole.matrix());  // It checks the number of axes.
  return Slice<T>{slice_axis(slice_axis(whole, 0, {rows.first, rows.count}), 1,
                             {columns.first, columns.count})};
}

/// All of a two-axis tensor or View.
template <class Source>
auto slice(Source& source) {
  const auto whole = source.view().matrix();
  return slice(source, {0, whole.rows}, {0, whole.columns});
}

/// Repeats the source along new leading axes, and along those of extent one, as NumPy does. Throws
/// std::invalid_argument if that cannot give the shape.
template <class Source>
auto broadcast(Source&& source, const Shape& shape) {
  const auto whole = strided(source);
  auto result = whole;
  result.shape = shape;
  result.strides = {};
  bool fits = whole.shape.rank() <= shape.rank();
  for (std::size_t axis = 0; fits && axis < whole.shape.rank(); ++axis) {
    const std::size_t place = axis + shape.rank() - whole.shape.rank();
    if (whole.shape[axis] == shape[place]) result.strides[place] = whole.strides[axis];
    fits = whole.shape[axis] == shape[place] || whole.shape[axis] == 1;
  }
  if (!fits)
    throw std::invalid_argument("cannot broadcast shape " + whole.shape.name() + " to " +
                                shape.name());
  return result;
}

}  // namespace allocbench
