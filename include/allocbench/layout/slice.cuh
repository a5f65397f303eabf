#pragma once

#include <cstdint>
#include <type_traits>

#include <allocbench/layout/copy.cuh>
#include <allocbench/transfer/detail/rows.hpp>

namespace allocbench {
namespace detail {

/// So that the elements may have any size.
template <class Byte, class T>
Strided<Byte> as_rows_of_bytes(const Slice<T>& slice) {
  return {reinterpret_cast<Byte*>(slice.data),
          {slice.shape[0], slice.shape[1] * sizeof(T)},
          {slice.strides[0] * std::int64_t{sizeof(T)}, 1},
          slice.kind,
          slice.device};
}

/// Whether rows should be staged. Gaps on the GPU would need scratch memory, so they are not.
template <class OnGpu, class OnHost>
bool may_stage_rows(Route route, const Strided<OnGpu>& gpu, const Strided<OnHost>& host,
                    StreamRef stream) {
  return is_on(stream, gpu) && gpu.strides == dense_strides(gpu.shape) &&
         may_stage(route, {host.data, host.shape, host.kind});
}

}  // namespace detail

/// Copies one rectangle to another of its size, in stream order. Within the stream's GPU a kernel
/// does it. A large one between unpinned memory and whole rows on the GPU is staged. The rest, and
/// any with Route::stock, go by cudaMemcpy2DAsync. Memory is safe again as for `copy_bytes`.
/// Throws std::invalid_argument, having written nothing, if they differ in size or overlap.
template <class T, class U>
void copy_strided(const Slice<T>& to, const Slice<U>& from, StreamRef stream,
                  Route route = Route::automatic) {
  static_assert(std::is_same_v<T, std::remove_const_t<U>>, "copy needs one element type");
  detail::check_shapes(to.shape, from.shape);
  if (to.shape.size() == 0) return;
  const auto target = detail::as_rows_of_bytes<std::byte>(to);
  const auto source = detail::as_rows_of_bytes<const std::byte>(from);
  if ((route != Route::stock && detail::is_on(stream, to) && detail::is_on(stream, from)) ||
      detail::may_stage_rows(route, target, source, stream) ||
      detail::may_stage_rows(route, source, target, stream))
    return allocbench::copy(target, source, stream);
  if (detail::check_overlap(detail::make_job(target, 1, source, 1), /*keeps_type=*/true))
    detail::stock_copy_rows(target, source, stream);
}

}  // namespace allocbench
