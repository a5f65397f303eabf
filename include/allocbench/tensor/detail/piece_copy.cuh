#pragma once

#include <cstddef>
#include <cstdint>

#if __has_include(<cub/device/device_memcpy.cuh>)
#include <cub/device/device_memcpy.cuh>
#endif
#include <thrust/iterator/counting_iterator.h>
#include <thrust/iterator/transform_iterator.h>

#include <allocbench/tensor/detail/block_copy.cuh>
#include <allocbench/tensor/tensor.hpp>

// Many copies within one GPU, in one launch.

namespace allocbench::detail {

/// Then a block for each piece beats CUB's several: no piece is long, and the blocks are few or
/// have work.
inline bool suits_block_per_piece(std::size_t count, std::size_t total_bytes,
                                  std::size_t largest_bytes) noexcept {
  return largest_bytes <= 16384 && (count <= 4096 || total_bytes / count >= 1024);
}

/// Reads a table as if 2^shift - 1 zeros followed each entry.
template <class T>
struct SpacedTable {
  const T* entries;
  unsigned shift;

  __host__ __device__ T operator()(std::uint32_t i) const {
    return (i & ((1U << shift) - 1)) == 0 ? entries[i >> shift] : T{};
  }
};

template <class T>
auto spaced(const T* entries, unsigned shift) {
  return thrust::make_transform_iterator(thrust::counting_iterator<std::uint32_t>{0},
                                         SpacedTable<T>{entries, shift});
}

inline void copy_pieces(const PieceTable& pieces, StreamRef stream,
                        [[maybe_unused]] AllocatorRef scratch) {
#if __has_include(<cub/device/device_memcpy.cuh>)
  // CUB gives 512 small copies to each block, which leaves most of a GPU idle. Empty copies
  // between ours spread them over more blocks.
  constexpr std::uint32_t enough_copies = 512 * 128;
  unsigned shift = 0;
  while (shift < 7 && (pieces.count << shift) <= enough_copies / 2) ++shift;
  std::size_t bytes = 0;
  const auto batched = [&](void* storage) {
    check(cub::DeviceMemcpy::Batched(storage, bytes, spaced(pieces.sources, shift),
                                     spaced(pieces.targets, shift), spaced(pieces.sizes, shift),
                                     pieces.count << shift, stream.get()),
          "cub::DeviceMemcpy::Batched");
  };
  batched(nullptr);
  batched(empty<std::byte>({bytes}, stream, scratch).data());
#else  // CUDA 12.0 and 12.1
  copy_block_per_piece(pieces, stream);
#endif
}

}  // namespace allocbench::detail
