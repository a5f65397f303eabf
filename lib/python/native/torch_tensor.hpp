#pragma once

#include <cstdint>
#include <optional>
#include <stdexcept>
#include <string>
#include <vector>

#include <nanobind/stl/vector.h>

#include "addresses.hpp"

// Reads PyTorch's tensors through their Python attributes, so it is tied to no release's binary
// interface. The same questions asked in Python would take as long as copying a small tensor.

namespace allocbench::python {

/// A tensor on the host or a GPU whose elements are all there is to it.
struct PlainTensor {
  nb::tuple shape;
  nb::tuple strides;
  nb::object dtype;
  Address address = 0;
  std::size_t width = 0;
  std::size_t bytes = 0;  ///< Of its elements.
  std::size_t span = 0;   ///< From its first byte to its last.
  int gpu = -1;           ///< Negative on the host.
  bool is_contiguous = true;
  bool requires_grad = false;

  bool has_view_of(const PlainTensor& other) const {
    return dtype.is(other.dtype) && shape.equal(other.shape) && strides.equal(other.strides);
  }

  /// `type` is a place in ELEMENT_TYPES. Throws std::invalid_argument if it has too many axes.
  template <class Void>
  AnyView<Void> view(nb::handle type) const {
    return view_at<Void>(address, strides, type, Shape{nb::cast<Extents>(shape)},
                         gpu < 0 ? MemoryKind::pageable : MemoryKind::device);
  }

  /// Works out the rest from the shape, the strides and the width.
  void measure() {
    std::size_t elements = 1;
    std::size_t last = 0;
    for (std::size_t axis = shape.size(); axis-- != 0;) {
      const auto extent = nb::cast<std::size_t>(shape[axis]);
      const auto stride = nb::cast<std::size_t>(strides[axis]);
      if (extent != 1 && stride != elements) is_contiguous = false;
      elements *= extent;
      last += (extent - 1) * stride;
    }
    bytes = elements * width;
    span = elements == 0 ? 0 : (last + 1) * width;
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
        gpu_pairs_(parts.attr("gpu_pairs")),
        tensor_(parts.attr("tensor")),
        parameter_(parts.attr("parameter")),
        strided_(parts.attr("strided")),
        widths_(parts.attr("widths")),
        has_names_(nb::hasattr(tensor_, "has_names")) {}

  /// Empty unless it is plain. Throws if its storage has been resized to less than it spans.
  std::optional<PlainTensor> inspect(nb::handle tensor) const {
    std::optional<PlainTensor> found = describe(tensor);
    if (!found || found->span == 0) return found;
    const auto needed =
        found->span + (nb::cast<std::size_t>(call(tensor, names_.storage_offset)) * found->width);
    if (const std::size_t size = storage_bytes(tensor); needed > size) {
      throw std::runtime_error("a tensor needs " + std::to_string(needed) +
                               " bytes of its storage, which has been resized to " +
                               std::to_string(size));
    }
    if (found->address == 0) found.reset();
    return found;
  }

  /// `to.copy_(source)` within a GPU, but for the version counter. If it returns false, nothing has
  /// been written, and PyTorch has the copy to do or the error to raise.
  bool copy(nb::handle to, nb::handle source, bool tracks) const {
    const std::optional<PlainTensor> target = describe(to);
    if (!target || target->gpu < 0 || target->address == 0) return false;
    const std::optional<PlainTensor> from = describe(source);
    if (!from || from->gpu != target->gpu || from->address == 0) return false;
    const nb::handle types = types_in(gpu_pairs_, *target, *from);
    if (!types.is_valid() || (tracks && (target->requires_grad || from->requires_grad)))
      return false;
    try {
      const auto into = target->view<void>(types[0]);
      const auto view = from->view<const void>(types[1]);
      const StreamRef stream = stream_at(nb::cast<Address>(current_stream(from->gpu)), from->gpu);
      const nb::gil_scoped_release unlocked;
      copy_any(into.elements, into.type, broadcast(view.elements, into.elements.shape), view.type,
               stream);
    } catch (const std::invalid_argument&) {
      return false;  // They overlap, do not broadcast, or have too many axes.
    }
    return true;
  }

  /// Invalid if the table of pairs lacks theirs.
  static nb::handle types_in(const nb::dict& pairs, const PlainTensor& to,
                             const PlainTensor& from) {
    return PyDict_GetItem(pairs.ptr(), nb::make_tuple(to.dtype, from.dtype).ptr());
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

  /// Whether it is a list, tuple or dict of at most so many tensors, under `bytes` together.
  /// PyTorch moves such a batch in little more time than it takes to inspect it.
  bool is_slight(nb::handle batch, std::size_t most, std::size_t bytes) const {
    const bool is_dict = PyDict_CheckExact(batch.ptr());
    const bool is_flat =
        is_dict || PyList_CheckExact(batch.ptr()) || PyTuple_CheckExact(batch.ptr());
    if (!is_flat || nb::len(batch) > most) return false;
    const nb::object tensors = is_dict ? nb::steal(PyDict_Values(batch.ptr())) : nb::borrow(batch);
    try {
      for (const nb::handle tensor : tensors) {
        if (!tensor.type().is(tensor_)) return false;
        const auto own = nb::cast<std::size_t>(get(tensor, names_.nbytes));
        if (own >= bytes || own > storage_bytes(tensor)) return false;
        bytes -= own;
      }
    } catch (const nb::python_error& error) {
      if (!error.matches(PyExc_RuntimeError)) throw;
      return false;  // A sparse tensor has no storage.
    }
    return true;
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

  std::size_t storage_bytes(nb::handle tensor) const {
    return nb::cast<std::size_t>(call(call(tensor, names_.untyped_storage), names_.nbytes));
  }

  /// `inspect`, but trusting the storage, as PyTorch's own kernels do.
  std::optional<PlainTensor> describe(nb::handle tensor) const {
    if (!tensor.type().is(tensor_) && !tensor.type().is(parameter_)) return std::nullopt;
    PlainTensor found;
    try {
      found.dtype = get(tensor, names_.dtype);
      const nb::handle width = PyDict_GetItem(widths_.ptr(), found.dtype.ptr());
      if (!width.is_valid() || !get(tensor, names_.layout).is(strided_)) return std::nullopt;
      if (!is_true(get(tensor, names_.is_cpu))) {
        if (!is_true(get(tensor, names_.is_cuda))) return std::nullopt;
        found.gpu = nb::cast<int>(call(tensor, names_.get_device));
      }
      if (has_more_than_elements(tensor, found.dtype)) return std::nullopt;
      found.shape = nb::borrow<nb::tuple>(get(tensor, names_.shape));
      found.strides = nb::borrow<nb::tuple>(call(tensor, names_.stride));
      found.width = nb::cast<std::size_t>(width);
      found.address = address_of(tensor);
      found.requires_grad = is_true(get(tensor, names_.requires_grad));
    } catch (const nb::python_error& error) {
      if (!error.matches(PyExc_RuntimeError)) throw;
      return std::nullopt;  // A nested tensor has no shape, and a wrapper no address.
    }
    found.measure();
    return found;
  }

  bool has_more_than_elements(nb::handle tensor, nb::handle dtype) const {
    return is_true(call(tensor, names_.is_neg)) ||
           (is_true(get(dtype, names_.is_complex)) && is_true(call(tensor, names_.is_conj))) ||
           (has_names_ && is_true(call(tensor, names_.has_names)));
  }

  nb::dict gpu_pairs_;
  nb::object tensor_;
  nb::object parameter_;
  nb::object strided_;
  nb::dict widths_;
  bool has_names_;
  Names names_;
};

}  // namespace allocbench::python
