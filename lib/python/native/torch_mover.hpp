#pragma once

#include <map>
#include <optional>
#include <utility>
#include <vector>

#include <nanobind/stl/optional.h>
#include <nanobind/stl/vector.h>

#include "copies.hpp"
#include "torch_tensor.hpp"

namespace allocbench::python {

/// Takes PyTorch's tensors up or down, as one transfer for each GPU, on its current stream. It
/// makes each result at once, as `Tensor.to` would, and the values come with `finish`.
///
/// A type or a layout of None keeps the source's own.
class TorchMover {
 public:
  /// `tracks`: whether autograd is recording. `by_pytorch` takes a source, a type and a layout.
  TorchMover(const Torch& torch, bool up, nb::object device, bool waits, bool tracks,
             nb::object by_pytorch)
      : torch_(torch),
        up_(up),
        device_(std::move(device)),
        waits_(waits),
        tracks_(tracks),
        by_pytorch_(std::move(by_pytorch)) {}

  /// Each result has its own memory, unless `ties` is not zero. Tensors that come with one such
  /// number, and are one view of one memory, give results that are too.
  nb::object move(nb::handle source, Address ties, nb::handle dtype, nb::handle layout) {
    const std::optional<PlainTensor> plain = source_of(source);
    const bool may_be_tied = plain && !plain->requires_grad;
    const Place place{ties, may_be_tied ? plain->address : reinterpret_cast<Address>(source.ptr())};
    for (auto [tie, end] = moved_.equal_range(place); tie != end; ++tie) {
      const auto& [earlier, result] = tie->second;
      if (earlier.is(source)) return result;
      const std::optional<PlainTensor> other = may_be_tied ? source_of(earlier) : std::nullopt;
      if (may_be_tied && other && other->address == plain->address && other->has_view_of(*plain))
        return result.attr("detach")();
    }
    nb::object result = plain ? queue_plain(source, *plain, dtype, layout) : nb::none();
    if (result.is_none()) result = by_pytorch_(source, dtype, layout);
    if (ties != 0) moved_.emplace(place, Moved{nb::borrow(source), result});
    return result;
  }

  /// Keeps no ties, and gives None if PyTorch has to move it.
  nb::object queue(nb::handle source, nb::handle dtype, nb::handle layout) {
    const std::optional<PlainTensor> plain = source_of(source);
    return plain ? queue_plain(source, *plain, dtype, layout) : nb::none();
  }

  /// Downloads into a host tensor of the same shape, or returns false.
  bool fill(nb::handle to, nb::handle source) {
    const std::optional<PlainTensor> from = source_of(source);
    const std::optional<PlainTensor> target = torch_.inspect(to);
    if (!from || !target || (tracks_ && (from->requires_grad || target->requires_grad)))
      return false;
    StreamTransfer* transfer = on(from->gpu);
    if (transfer == nullptr) return false;
    const bool is_alike = from->is_contiguous && from->has_view_of(*target);
    if (is_alike && from->bytes >= large_bytes && is_pinned(target->address, from->gpu)) {
      transfer->add_pinned(target->address, from->address, from->bytes);
      return true;
    }
    return add(*transfer, *target, *from, is_alike);
  }

  /// The GPU that uploads go to. CUDA starts only when this is first asked.
  int target() {
    if (!target_)
      target_ = device_.is_none() ? current() : nb::cast<int>(torch_.gpu_index(device_));
    return *target_;
  }

  /// Null while its stream is capturing a graph.
  StreamTransfer* on(int gpu) {
    if (const auto open = transfers_.find(gpu); open != transfers_.end()) return &open->second;
    const auto stream = nb::cast<Address>(torch_.current_stream(gpu));
    if (stream_at(stream, gpu).is_capturing()) return nullptr;
    return &transfers_.try_emplace(gpu, up_, gpu, stream, /*all_pinned=*/false).first->second;
  }

  void finish() {
    for (auto& [gpu, transfer] : std::exchange(transfers_, {})) {
      nb::object scratch;
      if (const std::size_t bytes = transfer.scratch_bytes(); bytes != 0)
        scratch = empty_on(gpu, nb::make_tuple(bytes), nb::make_tuple(1), torch_.byte_type);
      const Address address = scratch.is_valid() ? torch_.address_of(scratch) : 0;
      const nb::gil_scoped_release unlocked;
      if (uploads_ > few_uploads && waits_) transfer.await_stream();
      transfer.run(address, up_ && waits_);
    }
    in_use_.clear();
  }

 private:
  static constexpr std::size_t large_bytes = std::size_t{256} << 10;
  static constexpr std::size_t few_uploads = 8;

  using Place = std::pair<Address, Address>;  ///< `ties`, and the address of a source.
  struct Moved {
    nb::object source;
    nb::object result;
  };

  std::optional<PlainTensor> source_of(nb::handle tensor) const {
    std::optional<PlainTensor> plain = torch_.inspect(tensor);
    if (plain && (plain->bytes == 0 || up_ != (plain->gpu < 0))) plain.reset();
    return plain;
  }

  nb::object queue_plain(nb::handle source, const PlainTensor& from, nb::handle dtype,
                         nb::handle layout) {
    if (tracks_ && from.requires_grad) return nb::none();
    PlainTensor to = from;
    if (!dtype.is_none()) to.dtype = nb::borrow(dtype);
    if (!to.dtype.is(from.dtype) && !types_of(to, from).is_valid()) return nb::none();
    if (!from.is_contiguous || !layout.is_none())
      to.strides = nb::cast<nb::tuple>(torch_.result_strides(source, layout));
    const bool is_alike = to.has_view_of(from);
    const int gpu = up_ ? target() : from.gpu;
    StreamTransfer* transfer = on(gpu);
    if (transfer == nullptr) return nb::none();
    const bool pinned = up_ && is_read_by_the_gpu(from, gpu);
    // Only PyTorch can keep its pinned memory from being reused while a copy is queued.
    if (pinned && !(waits_ && is_alike)) return nb::none();

    const nb::tuple shape = nb::steal<nb::tuple>(PySequence_Tuple(from.shape.ptr()));
    nb::object result = up_ ? empty_on(gpu, shape, to.strides, to.dtype)
                            : torch_.empty_on_host(shape, to.strides, to.dtype);
    to.address = torch_.address_of(result);
    if (!up_ && from.bytes >= large_bytes) {
      detail::prefer_huge_pages(reinterpret_cast<void*>(to.address),
                                nb::cast<std::size_t>(result.attr("nbytes")));
    }
    if (pinned) {
      transfer->add_pinned(to.address, from.address, from.bytes);
    } else if (!add(*transfer, to, from, is_alike)) {
      return nb::none();
    }
    in_use_.push_back(nb::borrow(source));
    in_use_.push_back(result);
    return result;
  }

  /// Pinned memory must be read in the stream's order. For many small tensors, it is quicker to
  /// wait for the stream first than to ask of each.
  bool is_read_by_the_gpu(const PlainTensor& from, int gpu) {
    const bool asks = ++uploads_ <= few_uploads || !waits_ || from.bytes >= large_bytes;
    return asks && is_pinned(from.address, gpu);
  }

  nb::handle types_of(const PlainTensor& to, const PlainTensor& from) const {
    return Torch::types_in(torch_.link_pairs, to, from);
  }

  /// `is_alike`: both are dense, in one layout and type.
  bool add(StreamTransfer& transfer, const PlainTensor& to, const PlainTensor& from,
           bool is_alike) const {
    if (is_alike) {
      transfer.add_bytes(to.address, from.address, from.bytes);
      return true;
    }
    const nb::handle types = types_of(to, from);
    if (!types.is_valid()) return false;
    try {
      transfer.add(nb::cast<Extents>(from.shape), nb::make_tuple(to.address, to.strides, types[0]),
                   nb::make_tuple(from.address, from.strides, types[1]));
    } catch (const std::invalid_argument&) {
      return false;  // It has too many axes, or the destination overlaps itself.
    }
    return true;
  }

  int current() {
    if (!current_) current_ = nb::cast<int>(torch_.gpu_index(nb::none()));
    return *current_;
  }

  nb::object empty_on(int gpu, nb::handle shape, nb::handle strides, nb::handle dtype) {
    return gpu == current() ? torch_.empty_on_current_gpu(shape, strides, dtype)
                            : torch_.empty_on_gpu(shape, strides, dtype, gpu);
  }

  const Torch& torch_;
  bool up_;
  nb::object device_;
  bool waits_;
  bool tracks_;
  nb::object by_pytorch_;
  std::optional<int> current_;
  std::optional<int> target_;
  std::size_t uploads_ = 0;
  std::map<int, StreamTransfer> transfers_;
  std::vector<nb::object> in_use_;
  std::multimap<Place, Moved> moved_;
};

inline void bind_torch(nb::module_& module) {
  nb::class_<PlainTensor>(module, "PlainTensor")
      .def_ro("address", &PlainTensor::address)
      .def_ro("shape", &PlainTensor::shape)
      .def_ro("strides", &PlainTensor::strides)
      .def_ro("dtype", &PlainTensor::dtype)
      .def_ro("span", &PlainTensor::span)
      .def_ro("gpu", &PlainTensor::gpu)
      .def_ro("requires_grad", &PlainTensor::requires_grad);
  nb::class_<Torch>(module, "Torch")
      .def(nb::init<nb::handle>())
      .def("inspect", &Torch::inspect, nb::arg().none())
      .def("copy", &Torch::copy, nb::arg(), nb::arg().none(), nb::arg())
      .def("is_slight", &Torch::is_slight, nb::arg().none(), nb::arg(), nb::arg())
      .def("addresses_of_alike", &Torch::addresses_of_alike);
  const auto optional = [] { return nb::arg().none() = nb::none(); };
  nb::class_<TorchMover>(module, "Mover")
      .def(nb::init<const Torch&, bool, nb::object, bool, bool, nb::object>(), nb::arg(), nb::arg(),
           nb::arg().none(), nb::arg(), nb::arg(), nb::arg())
      .def("move", &TorchMover::move, nb::arg(), nb::arg() = 0, optional(), optional())
      .def("queue", &TorchMover::queue, nb::arg(), optional(), optional())
      .def("fill", &TorchMover::fill)
      .def("target", &TorchMover::target)
      .def("on", &TorchMover::on, nb::rv_policy::reference_internal)
      .def("finish", &TorchMover::finish);
}

}  // namespace allocbench::python
