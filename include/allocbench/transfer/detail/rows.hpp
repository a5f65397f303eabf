#pragma once

#include <cstddef>

#include <allocbench/transfer/route.hpp>

namespace allocbench::detail {

/// Rows of bytes, a pitch apart on each side.
struct RowCopy {
  std::byte* to;
  const std::byte* from;
  std::size_t to_pitch;
  std::size_t from_pitch;
  std::size_t width;
  std::size_t rows;
};

/// cudaMemcpy2DAsync, with the promises of `copy_bytes`.
inline void stock_copy_rows(const RowCopy& copy, MemoryKind to, MemoryKind from, StreamRef stream) {
  refuse_unsafe_capture(to, from, stream);
  const auto guard = stream.scope();
  const cudaError_t status = cudaMemcpy2DAsync(copy.to, copy.to_pitch, copy.from, copy.from_pitch,
                                               copy.width, copy.rows, cudaMemcpyDefault, stream);
  if (is_partly_registered(status, copy.to, to) || is_partly_registered(status, copy.from, from)) {
    for (std::size_t row = 0; row < copy.rows; ++row) {
      copy_bytes({copy.to + (row * copy.to_pitch), Shape{copy.width}, to},
                 {copy.from + (row * copy.from_pitch), Shape{copy.width}, from}, stream);
    }
    return stream.synchronize();  // The registered rows are asynchronous.
  }
  check(status, "cudaMemcpy2DAsync");
  finish_with_unpinned(to, from, stream);
}

}  // namespace allocbench::detail
