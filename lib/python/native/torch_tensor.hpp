#pragma once

#include <cstdint>
#include <optional>
#include <stdexcept>
#include <string>
#include <vector>

#include "addresses.hpp"

// Reads PyTorch's tensors through their Python attributes, so it is tied to no release's binary
// interface. The same questions asked in Python would take as long as copying a small tensor.

namespace allocbench::python {

/// A tensor on the host or a GPU whose elements are all there is to it.
struct PlainTensor {
  nb::object shape;
  nb::tuple strides;
  nb::object dtype;
  Address address = 0;
  std::size_t bytes = 0;  ///< Of its elements.
  std::size_t span = 0;   ///< From its first byte to its last.
  int gpu = -1;           ///< Negative on the host.
  bool is_contiguous = true;
  bool requires_grad = false;

  bool has_view_of(const PlainTensor& other) const {
    return dtype.is(other.dtype) && shape.equal(other.shape) && strides.equal(other.strides);
  }
};

/// Made once, by allocbench/torch/plain.py, which says what each of `parts` is.
class Torch {
 public:
  explicit Torch(nb::handle parts)
      : link_pairs(parts.attr("link_pairs")),
        empty_on_host(parts.attr("empty_on_host")),
        empty_on_current_gpu(parts.attr("empty_on_current_gpu")),
        empty_on_gpu(parts.attr("empty_on_gpu")),
        result_strides(parts.attr("result_strides")),
        gpu_index(parts.attr("gpu_index")),
        current_stream(parts.attr("current_stream")),
        byte_type(parts.attr("byte_type")),
        tensor_(parts.attr("tensor")),
        parameter_(parts.attr("parameter")),
        strided_(parts.attr("strided")),
        widths_(parts.attr("widths")),
        has_names_(nb::hasattr(tensor_, "has_names")) {}

  /// Empty unless it is plain. Throws if its storage has been resized to less than it spans.
  std::optional<PlainTensor> inspect(nb::handle tensor) const {
    if (!tensor.type().is(tensor_) && !tensor.type().is(parameter_)) return std::nullopt;
    PlainTensor found;
    std::size_t before = 0;
    std::size_t storage = 0;
    try {
      found.dtype = get(tensor, names_.dtype);
      const nb::handle width = PyDict_GetItem(widths_.ptr(), found.dtype.ptr());
      if (!width.is_valid() || !get(tensor, names_.layout).is(strided_)) return std::nullopt;
      if (!is_true(get(tensor, names_.is_cpu))) {
        if (!is_true(get(tensor, names_.is_cuda))) return std::nullopt;
        found.gpu = nb::cast<int>(call(tensor, names_.get_device));
      }
      if (has_more_than_elements(tensor, found.dtype)) return std::nullopt;
      found.shape = get(tensor, names_.shape);
      found.strides = nb::cast<nb::tuple>(call(tensor, names_.stride));
      measure(found, nb::cast<std::size_t>(width));
      found.address = address_of(tensor);
      found.requires_grad = is_true(get(tensor, names_.requires_grad));
      before =
          nb::cast<std::size_t>(call(tensor, names_.storage_offset)) * nb::cast<std::size_t>(width);
      storage = nb::cast<std::size_t>(call(call(tensor, names_.untyped_storage), names_.nbytes));
    } catch (const nb::python_error& error) {
      if (!error.matches(PyExc_RuntimeError)) throw;
      return std::nullopt;  // A nested tensor has no shape, and a wrapper no storage.
    }
    if (found.span == 0) return found;
    if (before + found.span > storage) {
      throw std::runtime_error("a tensor needs " + std::to_string(before + found.span) +
                               " bytes of its storage, which has been resized to " +
                               std::to_string(storage));
    }
    return found.address != 0 ? std::optional{std::move(found)} : std::nullopt;
  }

  Address address_of(nb::handle tensor) const {
    return nb::cast<Address>(call(tensor, names_.data_ptr));
  }

  /// Empty unless all are untracked host tensors of the first one's type, shape and strides.
  std::vector<Address> addresses_of_alike(const nb::sequence& tensors, bool tracks) const {
    std::vector<Address> addresses;
    std::optional<PlainTensor> first;
    for (const nb::handle tensor : tensors) {
      const std::optional<PlainTensor> found = inspect(tensor);
      if (!first) first = found;
      if (!found || !first || found->gpu >= 0 || (tracks && found->requires_grad) ||
          !found->has_view_of(*first))
        return {};
      addresses.push_back(found->address);
    }
    return addresses;
  }

  nb::dict link_pairs;
  nb::object empty_on_host;
  nb::object empty_on_current_gpu;
  nb::object empty_on_gpu;
  nb::object result_strides;
  nb::object gpu_index;
  nb::object current_stream;
  nb::object byte_type;

 private:
  /// Interned, so that looking one up hashes nothing.
  struct Name : nb::object {
    explicit Name(const char* text) : nb::object(nb::steal(PyUnicode_InternFromString(text))) {}
  };
  struct Names {
    Name data_ptr{"data_ptr"}, dtype{"dtype"}, get_device{"get_device"}, has_names{"has_names"},
        is_complex{"is_complex"}, is_conj{"is_conj"}, is_cpu{"is_cpu"}, is_cuda{"is_cuda"},
        is_neg{"is_neg"}, layout{"layout"}, nbytes{"nbytes"}, requires_grad{"requires_grad"},
        shape{"shape"}, storage_offset{"storage_offset"}, stride{"stride"},
        untyped_storage{"untyped_storage"};
  };

  static nb::object get(nb::handle object, nb::handle name) { return nb::getattr(object, name); }
  static nb::object call(nb::handle object, nb::handle name) { return object.attr(name)(); }
  static bool is_true(nb::handle value) noexcept { return value.ptr() == Py_True; }

  bool has_more_than_elements(nb::handle tensor, nb::handle dtype) const {
    return is_true(call(tensor, names_.is_neg)) ||
           (is_true(get(dtype, names_.is_complex)) && is_true(call(tensor, names_.is_conj))) ||
           (has_names_ && is_true(call(tensor, names_.has_names)));
  }

  static void measure(PlainTensor& tensor, std::size_t width) {
    const auto shape = nb::borrow<nb::tuple>(tensor.shape);
    std::size_t elements = 1;
    std::size_t last = 0;
    for (std::size_t axis = shape.size(); axis-- != 0;) {
      const auto extent = nb::cast<std::size_t>(shape[axis]);
      const auto stride = nb::cast<std::size_t>(tensor.strides[axis]);
      if (extent != 1 && stride != elements) tensor.is_contiguous = false;
      elements *= extent;
      last += (extent - 1) * stride;
    }
    tensor.bytes = elements * width;
    tensor.span = elements == 0 ? 0 : (last + 1) * width;
  }

  nb::object tensor_;
  nb::object parameter_;
  nb::object strided_;
  nb::dict widths_;
  bool has_names_;
  Names names_;
};

}  // namespace allocbench::python
