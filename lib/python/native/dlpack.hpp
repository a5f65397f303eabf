#pragma once

#include <cstdint>
#include <optional>
#include <tuple>
#include <utility>
#include <vector>

#include <nanobind/ndarray.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/pair.h>
#include <nanobind/stl/tuple.h>
#include <nanobind/stl/vector.h>

#include "addresses.hpp"

namespace allocbench::python {

using DlpackType = std::tuple<std::uint8_t, std::uint8_t, std::uint16_t>;

/// Holds another library's tensor, from a DLPack capsule.
struct Foreign {
  /// Its type's place in ELEMENT_TYPES, if it has one.
  std::optional<std::size_t> element_type() const {
    const nb::dlpack::dtype own = array.dtype();
    for (const ElementTypeFacts& type : element_types) {
      if (own.code == type.dlpack_code && own.bits == 8 * type.width && own.lanes == 1)
        return &type - element_types.data();
    }
    return std::nullopt;
  }

  nb::ndarray<nb::ro> array;
};

/// Tells a capsule's consumer that it alone has the memory. One from before DLPack 1.0 has no
/// flags.
inline void mark_as_copy(const nb::capsule& capsule) {
  struct Versioned {
    std::uint32_t version[2];
    void* manager;
    void (*deleter)(Versioned*);
    std::uint64_t flags;
  };
  constexpr std::uint64_t is_copied = 2;
  if (PyCapsule_IsValid(capsule.ptr(), "dltensor_versioned") != 0)
    static_cast<Versioned*>(capsule.data())->flags |= is_copied;
}

inline void bind_dlpack(nb::module_& module) {
  const auto axes = [](const Foreign& self, const std::int64_t* values) {
    return std::vector<std::int64_t>(values, values + self.array.ndim());
  };
  nb::class_<Foreign>(module, "Foreign")
      .def(nb::init<nb::ndarray<nb::ro>>())
      .def_static("writable",
                  [](const nb::ndarray<>& array) { return Foreign{nb::ndarray<nb::ro>{array}}; })
      .def_prop_ro("address",
                   [](const Foreign& self) { return reinterpret_cast<Address>(self.array.data()); })
      .def_prop_ro("shape", [=](const Foreign& self) { return axes(self, self.array.shape_ptr()); })
      .def_prop_ro("strides",
                   [=](const Foreign& self) { return axes(self, self.array.stride_ptr()); })
      .def_prop_ro("element_type", &Foreign::element_type)
      .def_prop_ro("dtype", [](const Foreign& self) {
        const nb::dlpack::dtype type = self.array.dtype();
        return DlpackType{type.code, type.bits, type.lanes};
      });
  module.def("mark_as_copy", mark_as_copy);
  module.def(
      "export",
      [](nb::handle owner, Address address, const std::vector<std::size_t>& shape, DlpackType type,
         std::pair<int, int> device) {
        const auto [code, bits, lanes] = type;
        return nb::ndarray<nb::array_api>{reinterpret_cast<void*>(address),
                                          shape.size(),
                                          shape.data(),
                                          owner,
                                          nullptr,
                                          {code, bits, lanes},
                                          device.first,
                                          device.second,
                                          'C'};
      },
      nb::rv_policy::reference);
}

}  // namespace allocbench::python
