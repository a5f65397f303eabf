#pragma once

#include <cstdint>
#include <type_traits>

#include <allocbench/tensor/detail/launch.cuh>
#include <allocbench/tensor/slice.hpp>
#include <allocbench/tensor/tensor.hpp>
#include <allocbench/transfer/detail/rows.hpp>
#include <allocbench/transfer/route.hpp>

namespace allocbench {
namespace detail {

/// A thread for each word, so that narrow rows keep a warp as busy as wide ones do.
template <class Word, class Index>
__global__ void copy_rows(RowCopy copy, Index row_words, std::size_t words) {
  for (std::size_t i = thread_index(); i < words; i += thread_count()) {
    const Index row = static_cast<Index>(i) / row_words;
    const Index column = static_cast<Index>(i) - (row * row_words);
    reinterpret_cast<Word*>(copy.to + (row * copy.to_pitch))[column] =
        reinterpret_cast<const Word*>(copy.from + (row * copy.from_pitch))[column];
  }
}

/// Launches with this word size if every address is a multiple of it.
template <class Word>
bool try_copy_rows(const RowCopy& copy, StreamRef stream) {
  const std::size_t bits = reinterpret_cast<std::uintptr_t>(copy.to) |
                           reinterpret_cast<std::uintptr_t>(copy.from) | copy.to_pitch |
                           copy.from_pitch | copy.width;
  if (bits % sizeof(Word) != 0) return false;
  const std::size_t row_words = copy.width / sizeof(Word);
  const std::size_t words = row_words * copy.rows;
  if (words <= UINT32_MAX) {  // Dividing in 64 bits is several times slower.
    launch("copy_strided", copy_rows<Word, std::uint32_t>, words, stream, copy,
           static_cast<std::uint32_t>(row_words), words);
  } else {
    launch("copy_strided", copy_rows<Word, std::size_t>, words, stream, copy, row_words, words);
  }
  return true;
}

}  // namespace detail

/// Copies one rectangle to another of its size, in stream order; they must not overlap. Within the
/// stream's GPU a kernel does it; with host memory, or Route::stock, cudaMemcpy2DAsync. Memory is
/// safe again as for `copy_bytes`.
template <class T, class U>
void copy_strided(const Slice<T>& to, const Slice<U>& from, StreamRef stream,
                  Route route = Route::automatic) {
  static_assert(std::is_same_v<T, std::remove_const_t<U>>, "copy needs one element type");
  const Shape shape{from.elements.rows, from.elements.columns};
  const Shape room{to.elements.rows, to.elements.columns};
  if (shape != room)
    throw std::invalid_argument("cannot copy a slice of " + shape.name() + " into one of " +
                                room.name());
  if (shape.size() == 0) return;
  const detail::RowCopy copy{reinterpret_cast<std::byte*>(to.elements.data),
                             reinterpret_cast<const std::byte*>(from.elements.data),
                             to.elements.stride * sizeof(T),
                             from.elements.stride * sizeof(T),
                             shape[1] * sizeof(T),
                             shape[0]};
  const auto is_local = [&](const auto& side) {
    return side.kind == MemoryKind::device &&
           (!side.device.has_index() || side.device == stream.device());
  };
  if (route != Route::stock && is_local(to) && is_local(from) &&
      (detail::try_copy_rows<uint4>(copy, stream) || detail::try_copy_rows<uint2>(copy, stream) ||
       detail::try_copy_rows<std::uint32_t>(copy, stream) ||
       detail::try_copy_rows<std::uint16_t>(copy, stream) ||
       detail::try_copy_rows<std::uint8_t>(copy, stream))) {
    return;
  }
  detail::stock_copy_rows(copy, to.kind, from.kind, stream);
}

}  // namespace allocbench
