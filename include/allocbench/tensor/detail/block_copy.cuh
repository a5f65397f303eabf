#pragma once

#include <cstddef>
#include <cstdint>

#include <allocbench/tensor/detail/launch.cuh>
#include <allocbench/tensor/detail/piece_table.hpp>

namespace allocbench::detail {

template <class Word>
__global__ void block_per_piece_kernel(PieceTable pieces) {
  for (std::size_t piece = blockIdx.x; piece < pieces.count; piece += gridDim.x) {
    const auto* from = static_cast<const unsigned char*>(pieces.sources[piece]);
    auto* to = static_cast<unsigned char*>(pieces.targets[piece]);
    const std::size_t bytes = pieces.sizes[piece];
    const auto addresses =
        reinterpret_cast<std::uintptr_t>(from) | reinterpret_cast<std::uintptr_t>(to);
    const std::size_t words = addresses % sizeof(Word) == 0 ? bytes / sizeof(Word) : 0;
    for (std::size_t i = threadIdx.x; i < words; i += blockDim.x)
      reinterpret_cast<Word*>(to)[i] = reinterpret_cast<const Word*>(from)[i];
    for (std::size_t i = (words * sizeof(Word)) + threadIdx.x; i < bytes; i += blockDim.x)
      to[i] = from[i];
  }
}

/// Needs nothing of CUB, but leaves a large piece to one block of threads.
inline void copy_block_per_piece(const PieceTable& pieces, StreamRef stream) {
  launch("block_per_piece_kernel", block_per_piece_kernel<uint4>,
         std::size_t{pieces.count} * block_threads, stream, pieces);
}

}  // namespace allocbench::detail
