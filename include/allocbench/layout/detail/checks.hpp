#pragma once

#include <optional>
#include <stdexcept>

#include <allocbench/cuda/stream.hpp>
#include <allocbench/transfer/detail/job.hpp>
#include <allocbench/transfer/detail/overlap.hpp>

namespace allocbench::detail {

/// Empty if there is nothing to do. Throws std::invalid_argument if the copy cannot be done.
template <class To, class From>
std::optional<CopyJob> checked_job(const Strided<To>& to, std::int64_t to_width,
                                   const Strided<From>& from, std::int64_t from_width,
                                   bool keeps_type, StreamRef stream) {
  check_shapes(to.shape, from.shape);
  if (to.shape.size() == 0) return std::nullopt;
  if (!is_on(stream, to) || !is_on(stream, from)) {
    throw std::invalid_argument(
        "a copy that changes layout or type needs a side in the memory of its stream's GPU, and "
        "none on another GPU");
  }
  const CopyJob job = make_job(to, to_width, from, from_width);
  check_alignment(job, to_width, from_width);
  return check_overlap(job, keeps_type) ? std::optional{job} : std::nullopt;
}

}  // namespace allocbench::detail
