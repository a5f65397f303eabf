#include <climits>
#include <cstdint>

#include <cuda/mdspan>
#include <cuda/stream>

#include <allocbench/bench/row.hpp>

#include "layout_peers.hpp"

namespace allocbench::built_in {
namespace {

/// CCCL compiles kernels for each rank and type, which takes seconds each.
constexpr std::size_t most_cccl_axes = 6;

/// It gets the view's exact rank, and 32-bit indices.
template <class T, std::size_t rank = 1>
std::function<void()> cccl_copy_of(const ViewCopy& copy, StreamRef stream) {
  if constexpr (rank < most_cccl_axes) {
    if (copy.from.shape.rank() > rank) return cccl_copy_of<T, rank + 1>(copy, stream);
  }
  using Extents = cuda::std::dextents<int, rank>;
  using Layout = cuda::std::layout_stride;
  cuda::std::array<int, rank> extents{};
  cuda::std::array<int, rank> strides{};
  for (std::size_t axis = 0; axis < rank; ++axis) {
    extents[axis] = static_cast<int>(copy.from.shape[axis]);
    strides[axis] = static_cast<int>(copy.from.strides[axis]);
    if (strides[axis] == 0) throw CannotRun("an mdspan cannot repeat its elements");
  }
  const cuda::device_mdspan<const T, Extents, Layout> from{
      static_cast<const T*>(copy.from.data), Layout::mapping<Extents>{Extents{extents}, strides}};
  const cuda::device_mdspan<T, Extents> to{static_cast<T*>(copy.to), Extents{extents}};
  return [=] { cuda::copy(from, to, cuda::stream_ref{stream.get()}); };
}

}  // namespace

std::function<void()> cccl_copy(const ViewCopy& copy, StreamRef stream) {
  if (copy.from.shape.rank() > most_cccl_axes || copy.from.shape.size() > INT_MAX)
    throw CannotRun("the cccl rows are built for up to 6 axes and 2^31 elements");
  switch (width_of(copy.to_type)) {
    case 1:
      return cccl_copy_of<std::uint8_t>(copy, stream);
    case 2:
      return cccl_copy_of<std::uint16_t>(copy, stream);
    case 4:
      return cccl_copy_of<std::uint32_t>(copy, stream);
    default:
      return cccl_copy_of<std::uint64_t>(copy, stream);
  }
}

}  // namespace allocbench::built_in
