#pragma once

#include <cstddef>

#include <allocbench/memory/strided_view.hpp>
#include <allocbench/transfer/route.hpp>

namespace allocbench::detail {

/// cudaMemcpy2DAsync, with the promises of `copy_bytes`. Each side has rows of contiguous bytes.
inline void stock_copy_rows(const Strided<std::byte>& to, const Strided<const std::byte>& from,
                            StreamRef stream) {
  refuse_unsafe_capture(to.kind, from.kind, stream);
  const auto guard = stream.scope();
  const std::size_t rows = to.shape[0];
  const std::size_t width = to.shape[1];
  const auto to_pitch = static_cast<std::size_t>(to.strides[0]);
  const auto from_pitch = static_cast<std::size_t>(from.strides[0]);
  wait_if_registered_within(from.data, rows * from_pitch, stream);
  const cudaError_t status = cudaMemcpy2DAsync(to.data, to_pitch, from.data, from_pitch, width,
                                               rows, cudaMemcpyDefault, stream);
  if (is_partly_registered(status, to.data, to.kind) ||
      is_partly_registered(status, from.data, from.kind)) {
    for (std::size_t row = 0; row < rows; ++row) {
      copy_bytes({to.data + (row * to_pitch), Shape{width}, to.kind},
                 {from.data + (row * from_pitch), Shape{width}, from.kind}, stream);
    }
    return stream.synchronize();  // The registered rows are asynchronous.
  }
  check(status, "cudaMemcpy2DAsync");
  finish_with_unpinned(to.kind, from.kind, stream);
}

}  // namespace allocbench::detail
