#pragma once

#include <allocbench/memory/view.hpp>

namespace allocbench {

/// `count` rows or columns, from `first`.
struct Range {
  std::size_t first;
  std::size_t count;
};

/// A rectangle of a two-axis tensor. Like a View, it owns nothing and carries no stream.
template <class T>
struct Slice {
  Matrix<T> elements;
  MemoryKind kind;
  Device device;
};

/// Throws unless the tensor or view has two axes and holds the rectangle.
template <class Source>
auto slice(Source& source, Range rows, Range columns) {
  const auto whole = source.view().matrix();
  const auto fits = [](Range range, std::size_t size) {
    return range.first <= size && range.count <= size - range.first;
  };
  if (!fits(rows, whole.rows) || !fits(columns, whole.columns)) {
    throw std::out_of_range("a slice of " + std::to_string(rows.count) + "x" +
                            std::to_string(columns.count) + " at (" + std::to_string(rows.first) +
                            ", " + std::to_string(columns.first) + ") does not fit in shape " +
                            source.shape().name());
  }
  const std::size_t start =
      rows.count == 0 || columns.count == 0 ? 0 : (rows.first * whole.stride) + columns.first;
  return Slice<std::remove_pointer_t<decltype(whole.data)>>{
      {whole.data + start, rows.count, columns.count, whole.stride},
      source.kind(),
      source.device()};
}

/// All of a two-axis tensor or view.
template <class Source>
auto slice(Source& source) {
  const auto whole = source.view().matrix();
  return slice(source, {0, whole.rows}, {0, whole.columns});
}

}  // namespace allocbench
