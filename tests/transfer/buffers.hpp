#pragma once

#include <string>

#include <allocbench/tensor/tensor.hpp>
#include <allocbench/transfer/detail/rows.hpp>

#include "support.hpp"

namespace support {

using Buffer = allocbench::Tensor<char>;

inline Buffer patterned(std::size_t bytes, std::uint64_t seed,
                        allocbench::MemoryKind kind = allocbench::MemoryKind::pageable) {
  auto buffer = allocbench::empty<char>({bytes}, kind);
  write_pattern(buffer.data(), bytes, seed);
  return buffer;
}

/// Copies with no help from the code under test, and waits.
inline void plain_copy(void* to, const void* from, std::size_t bytes,
                       allocbench::StreamRef stream) {
  allocbench::check(cudaMemcpyAsync(to, from, bytes, cudaMemcpyDefault, stream), "cudaMemcpyAsync");
  stream.synchronize();
}

/// The whole of `from`, as rows of 1 KiB.
inline void copy_as_rows(Buffer& to, const Buffer& from, allocbench::StreamRef stream) {
  const allocbench::Shape shape{to.size() / kib, kib};
  allocbench::detail::stock_copy_rows(
      {to.view().as_bytes().data(), shape, dense_strides(shape), to.kind()},
      {from.view().as_bytes().data(), shape, dense_strides(shape), from.kind()}, stream);
}

inline std::string contents(const Buffer& buffer, allocbench::StreamRef stream) {
  std::string bytes(buffer.size(), '\0');
  plain_copy(bytes.data(), buffer.data(), buffer.size(), stream);
  return bytes;
}

inline testing::AssertionResult holds_pattern(const Buffer& buffer, std::uint64_t seed,
                                              allocbench::StreamRef stream) {
  return has_pattern(contents(buffer, stream).data(), buffer.size(), seed);
}

}  // namespace support
