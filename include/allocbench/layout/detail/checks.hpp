#pragma once

#include <optional>
#include <stdexcept>

#include <allocbench/cuda/stream.hpp>
#include <allocbench/layout/detail/job.hpp>
#include <allocbench/layout/detail/overlap.hpp>
#include <allocbench/tensor/copy.hpp>

namespace allocbench::detail {

/// Whether a view's memory is that of the stream's GPU.
template <class Side>
bool is_on(StreamRef stream, const Side& side) {
  return side.kind == MemoryKind::device &&
         (!side.device.has_index() || side.device == stream.device());
}

inline void check_alignment(const CopyJob& job) {
  if (!job.rows_are_aligned(job.to_width, job.from_width))
    throw std::invalid_argument("cannot copy elements whose address is no multiple of their size");
}

/// Empty if there is nothing to do. Throws std::invalid_argument if the copy cannot be done.
template <class To, class From>
std::optional<CopyJob> checked_job(const Strided<To>& to, std::int64_t to_width,
                                   const Strided<From>& from, std::int64_t from_width,
                                   bool keeps_type, StreamRef stream) {
  check_shapes(to.shape, from.shape);
  if (to.shape.size() == 0) return std::nullopt;
  if (!is_on(stream, to) || !is_on(stream, from)) {
    throw std::invalid_argument(
        "a copy that changes layout or type needs both sides in the memory of its stream's GPU");
  }
  const CopyJob job = make_job(to, to_width, from, from_width);
  check_alignment(job);
  return check_overlap(job, keeps_type) ? std::optional{job} : std::nullopt;
}

}  // namespace allocbench::detail
