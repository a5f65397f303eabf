#pragma once

#include <cstddef>
#include <cstdint>

#include <allocbench/tensor/detail/launch.cuh>
#include <allocbench/transfer/detail/transfer_plan.hpp>

namespace allocbench::detail {

/// The block copies as many whole words as the addresses allow, and returns their bytes.
template <class Word>
__device__ unsigned copy_words(std::byte* to, const std::byte* from, unsigned bytes) {
  const auto addresses =
      reinterpret_cast<std::uintptr_t>(from) | reinterpret_cast<std::uintptr_t>(to);
  const unsigned words = addresses % sizeof(Word) == 0 ? bytes / sizeof(Word) : 0;
  for (unsigned i = threadIdx.x; i < words; i += blockDim.x)
    reinterpret_cast<Word*>(to)[i] = reinterpret_cast<const Word*>(from)[i];
  return words * sizeof(Word);
}

template <bool up>
__global__ void stretch_kernel(const Stretch* stretches, std::size_t count, std::byte* packed) {
  for (std::size_t i = blockIdx.x; i < count; i += gridDim.x) {
    const Stretch stretch = stretches[i];
    std::byte* other = packed != nullptr ? packed + stretch.offset : stretch.host;
    std::byte* to = up ? stretch.device : other;
    const std::byte* from = up ? other : stretch.device;
    unsigned done = copy_words<uint4>(to, from, stretch.bytes);
    done += copy_words<std::uint32_t>(to + done, from + done, stretch.bytes - done);
    copy_words<std::byte>(to + done, from + done, stretch.bytes - done);
  }
}

/// A StretchCopy, with a block of threads for each stretch.
inline void copy_stretches(const Stretch* stretches, std::size_t count, std::byte* packed, bool up,
                           StreamRef stream) {
  launch("stretch_kernel", up ? stretch_kernel<true> : stretch_kernel<false>, count * block_threads,
         stream, stretches, count, packed);
}

}  // namespace allocbench::detail
