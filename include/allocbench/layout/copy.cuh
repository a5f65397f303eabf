#pragma once

#include <type_traits>

#include <allocbench/layout/detail/checks.hpp>
#include <allocbench/layout/detail/convert.cuh>
#include <allocbench/layout/detail/kernels.cuh>
#include <allocbench/layout/strided.hpp>
#include <allocbench/tensor/detail/run_transfer.hpp>

namespace allocbench {
namespace detail {

template <class To, class From>
void run_typed(const CopyJob& job, ElementType to, ElementType from, StreamRef stream) {
  constexpr ElementType to_type = element_type_of<To>();
  constexpr ElementType from_type = element_type_of<From>();
  if constexpr (std::is_same_v<To, From>) {
    run_move<sizeof(To)>(job, stream);
  } else {
    // Where the host converts, a transfer leaves the GPU to move the narrower type.
    if constexpr (host_cast(to_type, from_type, /*up=*/sizeof(To) < sizeof(From)).has_value()) {
      if (to == from) return run_job(job, Move<std::min(sizeof(To), sizeof(From))>{}, stream);
    }
    run_job(job, Cast<To, From>{}, stream);
  }
}

template <class To, class Source>
void copy_elements(const Strided<To>& to, const Strided<Source>& from, StreamRef stream) {
  static_assert(!std::is_const_v<To>, "cannot copy into const elements");
  using From = std::remove_const_t<Source>;
  constexpr ElementType to_type = element_type_of<To>();
  constexpr ElementType from_type = element_type_of<From>();
  static_assert(to_type == from_type || (is_number<To> && is_number<From>),
                "only numbers can be converted");
  if ((to.kind == MemoryKind::device) != (from.kind == MemoryKind::device)) {
    TransferPlan plan;
    plan.add(to, to_type, from, from_type);
    return run_transfer(plan, {run_typed<To, From>, nullptr}, stream,
                        plain_allocator(MemoryKind::device));
  }
  const auto job =
      checked_job(to, sizeof(To), from, sizeof(From), std::is_same_v<To, From>, stream);
  if (!job) return;
  const DeviceGuard guard{stream.device()};
  run_typed<To, From>(*job, to_type, from_type, stream);
}

}  // namespace detail

/// Copies between any two layouts of one shape, converting the elements as PyTorch does. Each side
/// is a tensor or any view, and a tensor's own stream is ordered around the copy. One side may be
/// host memory, which is done with on return; the rest is on the stream's GPU. Throws
/// std::invalid_argument, having written nothing, if the shapes differ, the sides overlap or the
/// destination repeats an element.
template <class To, class From, class = std::enable_if_t<!detail::is_flat_copy<To, From>>>
auto copy(To&& to, const From& from, StreamRef stream)
    -> decltype(strided(to), strided(from), void()) {
  detail::between_streams(detail::own_streams(to, from), stream,
                          [&] { detail::copy_elements(strided(to), strided(from), stream); });
}

}  // namespace allocbench
