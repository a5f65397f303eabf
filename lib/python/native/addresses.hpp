#pragma once

#include <cstdint>
#include <vector>

#include <nanobind/nanobind.h>

#include <allocbench/layout/transfer.hpp>

// Python names memory and streams by their addresses, and a type by its place in ELEMENT_TYPES.

namespace allocbench::python {

namespace nb = nanobind;
using Address = std::uintptr_t;
using Extents = std::vector<std::int64_t>;
using WithoutGil = nb::call_guard<nb::gil_scoped_release>;

inline StreamRef stream_at(Address handle, int index) {
  return {reinterpret_cast<cudaStream_t>(handle), Device::cuda(index)};
}

inline Bytes bytes_at(Address address, std::size_t size, MemoryKind kind) {
  return {reinterpret_cast<std::byte*>(address), Shape{size}, kind};
}

template <class Void>
AnyView<Void> view_at(Address address, const nb::tuple& strides, nb::handle type,
                      const Shape& shape, MemoryKind kind) {
  Strided<Void> view{reinterpret_cast<Void*>(address), shape, {}, kind};
  for (std::size_t axis = 0; axis < shape.rank(); ++axis)
    view.strides[axis] = nb::cast<std::int64_t>(strides[axis]);
  return {view, ElementType{nb::cast<std::uint8_t>(type)}};
}

/// `side` is an address, strides and a type.
template <class Void>
AnyView<Void> view_at(const nb::tuple& side, const Shape& shape, MemoryKind kind) {
  return view_at<Void>(nb::cast<Address>(side[0]), nb::cast<nb::tuple>(side[1]), side[2], shape,
                       kind);
}

}  // namespace allocbench::python
