#pragma once

#include <array>
#include <cstdint>
#include <type_traits>

#include <allocbench/memory/view.hpp>

namespace allocbench {

/// Elements from one index to the next, for each axis. They may be zero or negative, as DLPack's.
using Strides = std::array<std::int64_t, Shape::max_rank>;

/// Elements in any regular layout. Like a View, it owns nothing and carries no stream.
/// layout/strided.hpp has the functions that permute, slice and broadcast one.
template <class T>
struct Strided {
  using value_type = std::remove_const_t<T>;

  T* data = nullptr;  ///< The element whose indices are all zero.
  Shape shape;
  Strides strides{};
  MemoryKind kind = MemoryKind::device;
  Device device = Device::cuda();
};

/// The strides of row-major elements with no gaps.
inline Strides dense_strides(const Shape& shape) noexcept {
  Strides strides{};
  std::int64_t stride = 1;
  for (std::size_t axis = shape.rank(); axis-- != 0 && shape.size() != 0;) {
    strides[axis] = stride;
    stride *= static_cast<std::int64_t>(shape[axis]);
  }
  return strides;
}

template <class T>
Strided<T> strided(const Strided<T>& source) {
  return source;
}

/// All of a tensor or a view.
template <class Source>
auto strided(Source&& source) -> Strided<std::remove_pointer_t<decltype(source.view().data())>> {
  const auto view = source.view();
  return {view.data(), view.shape(), dense_strides(view.shape()), view.kind(), view.device()};
}

namespace detail {

inline void check_shapes(const Shape& to, const Shape& from) {
  if (to == from) return;
  throw std::invalid_argument("cannot copy shape " + from.name() + " into shape " + to.name());
}

/// Whether a view's memory is that of the stream's GPU.
template <class T>
bool is_on(StreamRef stream, const Strided<T>& side) {
  return side.kind == MemoryKind::device &&
         (!side.device.has_index() || side.device == stream.device());
}

}  // namespace detail
}  // namespace allocbench
