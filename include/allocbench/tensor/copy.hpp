#pragma once

#include <optional>
#include <type_traits>
#include <utility>

#include <allocbench/memory/strided_view.hpp>
#include <allocbench/tensor/tensor.hpp>
#include <allocbench/transfer/detail/own_streams.hpp>
#include <allocbench/transfer/route.hpp>

namespace allocbench {
namespace detail {

/// A tensor has one only if the GPU can reach its memory.
template <class T>
OwnStream own_stream(const Tensor<T>& tensor) {
  return is_gpu_reachable(tensor.kind()) ? tensor.stream() : std::nullopt;
}
template <class Other>
OwnStream own_stream(const Other& /*view*/) {
  return std::nullopt;
}

template <class To, class From>
OwnStreams own_streams(const To& to, const From& from) {
  return {own_stream(to), own_stream(from)};
}

template <class Side>
using ViewedType = typename decltype(std::declval<Side&>().view())::value_type;

/// Whether both sides are contiguous, and of one type. layout/copy.cuh has the other copies.
template <class To, class From, class = void>
inline constexpr bool is_flat_copy = false;
template <class To, class From>
inline constexpr bool is_flat_copy<
    To, From, std::enable_if_t<std::is_same_v<ViewedType<To>, ViewedType<const From>>>> = true;

template <class To, class From>
void check_same_shape(const To& to, const From& from) {
  static_assert(std::is_same_v<typename To::value_type, typename From::value_type>,
                "copy needs one element type");
  check_shapes(to.shape(), from.shape());
}

}  // namespace detail

/// Copies between tensors or views of one shape, in the order of `stream`; `copy_bytes` says when
/// each kind of memory is safe again. A tensor's own stream is ordered around the copy, so the
/// tensor can be used or freed straight away. Pass its `view()` to do that ordering yourself.
template <class To, class From>
auto copy(To&& to, const From& from, StreamRef stream, Route route = Route::automatic)
    -> std::enable_if_t<detail::is_flat_copy<To, From>> {
  detail::check_same_shape(to.view(), from.view());
  detail::between_streams(detail::own_streams(to, from), stream, [&] {
    copy_bytes(to.view().as_bytes(), from.view().as_bytes(), stream, route);
  });
}

/// Copies on the stream of `to`, or else of `from`. Between host tensors with none, it is done now.
template <class To, class From>
auto copy(To&& to, const From& from, Route route = Route::automatic)
    -> decltype(to.view(), from.view(), void()) {
  detail::check_same_shape(to.view(), from.view());
  auto stream = detail::own_stream(to);
  if (!stream) stream = detail::own_stream(from);
  if (stream) return allocbench::copy(to, from, *stream, route);
  copy_bytes(to.view().as_bytes(), from.view().as_bytes(), route);
}

/// A copy of `from` in another place, such as another GPU. `where` is as for `empty`.
template <class From, class... Where>
Tensor<typename From::value_type> clone(const From& from, Where&&... where) {
  auto to = empty<typename From::value_type>(from.shape(), std::forward<Where>(where)...);
  if (const auto& stream = to.stream()) {
    allocbench::copy(to, from, *stream);
  } else {
    allocbench::copy(to, from);
    // A tensor with no stream has nothing to wait on later.
    if (const auto source = detail::own_stream(from)) source->synchronize();
  }
  return to;
}

/// A copy in device memory, usable in the order of `stream`.
template <class From>
auto upload(const From& from, StreamRef stream,
            AllocatorRef allocator = plain_allocator(MemoryKind::device)) {
  if (allocator.kind() != MemoryKind::device)
    throw std::invalid_argument("upload needs an allocator of device memory");
  return clone(from, stream, allocator);
}

/// A copy in host memory, complete on return.
template <class From>
auto download(const From& from, StreamRef stream, MemoryKind kind = MemoryKind::pageable) {
  if (kind == MemoryKind::device)
    throw std::invalid_argument("download needs a kind of host memory");
  auto to = empty<typename From::value_type>(from.shape(), kind);
  allocbench::copy(to, from, stream);
  if (kind == MemoryKind::pinned) stream.synchronize();
  return to;
}

/// One element of a tensor in any memory, checked. For device memory each call is a round trip.
template <class T, class... Indices>
T read(const Tensor<T>& from, Indices... indices) {
  const View<const T> element = from.view().part(from.shape().offset(indices...), 1);
  const auto stream = detail::own_stream(from);
  if (!stream) return element[0];
  T value{};
  allocbench::copy(View<T>{&value, Shape{1}, MemoryKind::pageable}, element, *stream);
  return value;
}

}  // namespace allocbench
