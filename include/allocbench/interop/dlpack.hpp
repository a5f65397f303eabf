#pragma once

#include <algorithm>
#include <array>
#include <complex>
#include <cstdint>
#include <memory>
#include <stdexcept>
#include <string>
#include <type_traits>
#include <utility>
#include <vector>

#include <dlpack/dlpack.h>

#include <allocbench/layout/strided.hpp>
#include <allocbench/tensor/copy.hpp>

#if !defined(DLPACK_MAJOR_VERSION) || DLPACK_MAJOR_VERSION != 1
#error "allocbench/interop/dlpack.hpp needs DLPack 1.x"
#endif

struct __half;         // NOLINT(bugprone-reserved-identifier): CUDA's, without its large header
struct __nv_bfloat16;  // NOLINT(bugprone-reserved-identifier)

namespace allocbench {

/// How DLPack names an element type. Specialise it for a type of your own.
template <class T>
inline constexpr DLDataType dlpack_type = [] {
  static_assert(std::is_arithmetic_v<T>, "specialise allocbench::dlpack_type for this type");
  const DLDataTypeCode integer = std::is_signed_v<T> ? kDLInt : kDLUInt;
  return DLDataType{static_cast<std::uint8_t>(std::is_floating_point_v<T> ? kDLFloat : integer),
                    8 * sizeof(T), 1};
}();
template <>
inline constexpr DLDataType dlpack_type<bool>{kDLBool, 8, 1};
template <>
inline constexpr DLDataType dlpack_type<__half>{kDLFloat, 16, 1};
template <>
inline constexpr DLDataType dlpack_type<__nv_bfloat16>{kDLBfloat, 16, 1};
template <class T>
inline constexpr DLDataType dlpack_type<std::complex<T>>{kDLComplex, 16 * sizeof(T), 1};

struct CallDlpackDeleter {
  void operator()(DLManagedTensorVersioned* tensor) const noexcept {
    if (tensor->deleter != nullptr) tensor->deleter(tensor);
  }
};
/// `release()` it to hand it to another library.
using DlpackPointer = std::unique_ptr<DLManagedTensorVersioned, CallDlpackDeleter>;

namespace detail {

/// A stream, kept alive if it is a Stream.
struct KeptStream {
  explicit KeptStream(StreamRef kept) : stream(kept.or_on(kept.device())), state(share(kept)) {}
  StreamRef stream;
  std::shared_ptr<StreamState> state;
};

template <class T>
struct Exported {
  /// A consumer may have gone on to use the tensor on any stream, not only on one that it named.
  static void destroy(DLManagedTensorVersioned* managed) noexcept {
    const std::unique_ptr<Exported> self{static_cast<Exported*>(managed->manager_ctx)};
    warn_if_throws("a DLPack deleter", [&] {
      const auto owner = own_stream(self->tensor);
      // The consumer's stream may be on another GPU, or be part of a capture.
      if (const auto& consumer = self->consumer)
        owner ? order_after(*owner, consumer->stream) : consumer->stream.synchronize();
      // Only an ordinary free leaves the block to a graph that is being captured.
      if (owner && !owner->is_capturing()) self->tensor.abandon();
    });
  }

  Tensor<T> tensor;
  std::optional<KeptStream> consumer;
  std::array<std::int64_t, Shape::max_rank> extents{};
  std::array<std::int64_t, Shape::max_rank> strides{};
  DLManagedTensorVersioned managed{};
};

template <class T>
DlpackPointer export_tensor(Tensor<T>& tensor, std::optional<KeptStream> consumer) {
  auto out = std::make_unique<Exported<T>>();
  const Shape shape = tensor.shape();
  std::int64_t stride = 1;
  for (std::size_t axis = shape.rank(); axis-- != 0;) {
    out->extents[axis] = static_cast<std::int64_t>(shape[axis]);
    out->strides[axis] = std::exchange(stride, stride * out->extents[axis]);
  }
  DLDevice device{tensor.kind() == MemoryKind::pinned ? kDLCUDAHost : kDLCPU, 0};
  if (tensor.kind() == MemoryKind::device) device = {kDLCUDA, tensor.device().index()};
  out->managed = {{DLPACK_MAJOR_VERSION, DLPACK_MINOR_VERSION},
                  out.get(),
                  &Exported<T>::destroy,
                  0,
                  {tensor.data(), device, static_cast<std::int32_t>(shape.rank()), dlpack_type<T>,
                   out->extents.data(), out->strides.data(), 0}};
  out->tensor = std::move(tensor);
  out->consumer = std::move(consumer);
  return DlpackPointer{&out.release()->managed};
}

[[noreturn]] inline void refuse_dlpack(const std::string& problem) {
  throw std::invalid_argument("from_dlpack: " + problem);
}

inline std::string name_of(DLDataType type) {
  return "code " + std::to_string(type.code) + " with " + std::to_string(type.lanes) + " x " +
         std::to_string(type.bits) + " bits";
}

}  // namespace detail

/// Another library's tensor in any layout, which stays that library's. One with no axes has the
/// shape {1}.
template <class T>
Strided<T> dlpack_view(const DLManagedTensorVersioned& managed) {
  using detail::name_of, detail::refuse_dlpack;
  if (managed.version.major != DLPACK_MAJOR_VERSION)
    refuse_dlpack("the tensor is of DLPack " + std::to_string(managed.version.major) + ", not 1");
  if (!std::is_const_v<T> && (managed.flags & DLPACK_FLAG_BITMASK_READ_ONLY) != 0)
    refuse_dlpack("the tensor is read-only: ask for const elements");
  const DLTensor& from = managed.dl_tensor;
  constexpr DLDataType type = dlpack_type<std::remove_const_t<T>>;
  if (from.dtype.code != type.code || from.dtype.bits != type.bits || from.dtype.lanes != 1)
    refuse_dlpack("the elements are of " + name_of(from.dtype) + ", not " + name_of(type));
  if (from.ndim < 0) refuse_dlpack("the number of axes is negative");
  const Shape shape = from.ndim == 0
                          ? Shape{1}
                          : Shape{std::vector<std::int64_t>(from.shape, from.shape + from.ndim)};
  Strides strides = dense_strides(shape);
  if (from.strides != nullptr) std::copy_n(from.strides, from.ndim, strides.begin());
  auto* data = reinterpret_cast<T*>(static_cast<char*>(from.data) + from.byte_offset);
  const DLDeviceType where = from.device.device_type;
  if (where == kDLCUDA)
    return {data, shape, strides, MemoryKind::device, Device::cuda(from.device.device_id)};
  if (where != kDLCPU && where != kDLCUDAHost)
    refuse_dlpack("device type " + std::to_string(where) + " is not CUDA, pinned or CPU memory");
  return {data, shape, strides, where == kDLCPU ? MemoryKind::pageable : MemoryKind::pinned,
          Device::cpu()};
}

namespace detail {

template <class T>
View<T> view_of(const DLManagedTensorVersioned& managed) {
  const Strided<T> view = dlpack_view<T>(managed);
  const Strides dense = dense_strides(view.shape);
  for (std::size_t axis = 0; axis < view.shape.rank() && view.shape.size() != 0; ++axis) {
    if (view.shape[axis] != 1 && view.strides[axis] != dense[axis])
      refuse_dlpack("the tensor is not contiguous in row-major order: make it so first");
  }
  return {view.data, view.shape, view.kind, view.device};
}

}  // namespace detail

/// Hands a tensor over with no copy, and makes `consumer` wait for the tensor's stream. The deleter
/// frees it by Tensor::abandon, so work on any stream is safe. The tensor's allocator must live
/// until then, and so must a raw handle.
template <class T>
DlpackPointer to_dlpack(Tensor<T>&& tensor, StreamRef consumer) {
  consumer = consumer.or_on(tensor.device().is_cpu() ? Device::cuda() : tensor.device());
  if (const auto owner = detail::own_stream(tensor)) order_after(consumer, *owner);
  return detail::export_tensor(tensor, detail::KeptStream{consumer});
}

/// For a consumer that names no stream: the host waits for the tensor's own.
template <class T>
DlpackPointer to_dlpack(Tensor<T>&& tensor) {
  if (const auto owner = detail::own_stream(tensor)) owner->synchronize();
  return detail::export_tensor(tensor, std::nullopt);
}

/// Another library's contiguous tensor, with no copy. One with no axes has the shape {1}.
template <class T>
class DlpackTensor {
 public:
  using value_type = std::remove_const_t<T>;

  DlpackTensor(DlpackPointer managed, std::optional<StreamRef> stream)
      : managed_(std::move(managed)) {
    if (!managed_) detail::refuse_dlpack("the tensor is null");
    view_ = detail::view_of<T>(*managed_);
    if (stream && is_gpu_reachable(view_.kind())) stream_.emplace(*stream);
  }
  /// Waits for the stream, as the producer may reuse the memory as soon as it has it back.
  ~DlpackTensor() {
    if (managed_ && stream_)
      detail::warn_if_throws("destroying a DlpackTensor",
                             [this] { stream_->stream.synchronize(); });
  }
  DlpackTensor(DlpackTensor&&) noexcept = default;
  DlpackTensor& operator=(DlpackTensor&&) = delete;
  DlpackTensor(const DlpackTensor&) = delete;
  DlpackTensor& operator=(const DlpackTensor&) = delete;

  View<T> view() const noexcept { return view_; }
  const Shape& shape() const noexcept { return view_.shape(); }

 private:
  DlpackPointer managed_;
  View<T> view_;
  std::optional<detail::KeptStream> stream_;
};

/// Takes a tensor over, even if this throws. `stream` is the one that its producer was told of, and
/// the one to use it on. Host memory needs none.
template <class T>
DlpackTensor<T> from_dlpack(DLManagedTensorVersioned* managed,
                            std::optional<StreamRef> stream = std::nullopt) {
  return {DlpackPointer{managed}, stream};
}

}  // namespace allocbench
