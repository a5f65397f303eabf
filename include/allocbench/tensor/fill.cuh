#pragma once

#include <algorithm>
#include <cstdint>
#include <cstring>
#include <memory>

#include <allocbench/tensor/detail/launch.cuh>
#include <allocbench/tensor/tensor.hpp>

namespace allocbench {
namespace detail {

/// Writes 16 bytes a store, whatever the element. `pattern` is what belongs at an aligned address,
/// and `head` and `tail` count the bytes before and after the aligned part.
template <class Word>
__global__ void fill_words(Word* words, std::size_t count, Word pattern, unsigned head,
                           unsigned tail) {
  for (std::size_t i = thread_index(); i < count; i += thread_count()) words[i] = pattern;
  if (blockIdx.x != 0 || threadIdx.x >= sizeof(Word)) return;
  const unsigned at = threadIdx.x;
  const unsigned low = at < 4 ? pattern.x : pattern.y;
  const unsigned high = at < 12 ? pattern.z : pattern.w;
  const auto byte = static_cast<unsigned char>((at < 8 ? low : high) >> (at % 4 * 8));
  if (at + head >= sizeof(Word))
    (reinterpret_cast<unsigned char*>(words) - sizeof(Word))[at] = byte;
  if (at < tail) reinterpret_cast<unsigned char*>(words + count)[at] = byte;
}

template <class T>
__global__ void fill_elements(T* data, std::size_t count, T value) {
  for (std::size_t i = thread_index(); i < count; i += thread_count()) data[i] = value;
}

}  // namespace detail

/// Sets every element of device memory, in stream order.
template <class T>
void fill(View<T> to, const typename View<T>::value_type& value, StreamRef stream) {
  if (to.kind() != MemoryKind::device)
    throw std::invalid_argument("fill takes device memory: use std::fill on the host");
  constexpr std::size_t word = sizeof(uint4);
  if (word % sizeof(T) != 0 || to.bytes() < 2 * word) {
    return detail::launch("fill", detail::fill_elements<T>, to.size(), stream, to.data(), to.size(),
                          value);
  }
  const auto address = reinterpret_cast<std::uintptr_t>(to.data());
  const std::size_t head = (0 - address) % word;
  unsigned char bytes[word];
  for (std::size_t i = 0; i < word; ++i)
    bytes[i] = reinterpret_cast<const unsigned char*>(&value)[(head + i) % sizeof(T)];
  uint4 pattern;
  std::memcpy(&pattern, bytes, word);
  const std::size_t count = (to.bytes() - head) / word;
  detail::launch("fill", detail::fill_words<uint4>, count, stream,
                 reinterpret_cast<uint4*>(address + head), count, pattern,
                 static_cast<unsigned>(head), static_cast<unsigned>((to.bytes() - head) % word));
}

/// Every element equal to `value`: in stream order on a device, at once on the host.
template <class T, class... Where>
Tensor<T> full(const Shape& shape, const typename Tensor<T>::value_type& value, Where&&... where) {
  Tensor<T> tensor = detail::empty_to_fill<T>(shape, Placement(std::forward<Where>(where)...));
  if (const auto& stream = tensor.stream(); stream && tensor.kind() == MemoryKind::device) {
    allocbench::fill(tensor.view(), value, *stream);
  } else if (tensor.bytes() >= detail::min_threaded_host_bytes) {
    detail::fill_on_threads(tensor.data(), tensor.bytes(), std::addressof(value), sizeof(T));
  } else {
    std::fill(tensor.begin(), tensor.end(), value);
  }
  return tensor;
}

}  // namespace allocbench
