#pragma once

#include <algorithm>
#include <array>
#include <cstdint>
#include <numeric>
#include <stdexcept>

#include <allocbench/transfer/detail/job.hpp>

namespace allocbench::detail {

/// Whether the two sides of a job share a byte. Views of one buffer may interleave, as two blocks
/// of a matrix's columns do, so this looks for whole numbers of each stride that bridge the gap.
class OverlapSearch {
 public:
  explicit OverlapSearch(const CopyJob& job)
      : gap_(reinterpret_cast<std::intptr_t>(job.from) - reinterpret_cast<std::intptr_t>(job.to)) {
    add(1, job.to_width);
    add(-1, job.from_width);
    for (const CopyAxis& axis : job) {
      add(axis.to, axis.extent);
      add(-axis.from, axis.extent);
    }
  }

  /// True too if it cannot tell soon, which takes strides that no slicing gives.
  bool may_overlap() {
    if (gap_ < 0 || gap_ > reach_) return false;
    std::sort(terms_.begin(), terms_.begin() + count_,
              [](Term a, Term b) { return a.stride > b.stride; });
    return bridges(terms_.data(), gap_, reach_);
  }

 private:
  struct Term {
    std::int64_t stride;
    std::int64_t most;
  };

  void add(std::int64_t stride, std::int64_t extent) {
    if (stride == 0 || extent == 1) return;
    if (stride < 0) gap_ -= stride * (extent - 1);
    const Term term{std::abs(stride), extent - 1};
    reach_ += term.stride * term.most;
    Term* same = std::find_if(terms_.data(), terms_.data() + count_,
                              [&](Term known) { return known.stride == term.stride; });
    same == terms_.data() + count_ ? void(terms_[count_++] = term) : void(same->most += term.most);
  }

  /// `reach` is the most that this term and the later ones add up to.
  bool bridges(const Term* term, std::int64_t gap, std::int64_t reach) {
    if (gap == 0 || --steps_left_ < 0) return true;
    std::int64_t divisor = 0;
    std::int64_t bytes = 0;
    for (const Term* later = term; later != terms_.data() + count_; ++later)
      later->stride == 1 ? void(bytes = later->most)
                         : void(divisor = std::gcd(divisor, later->stride));
    if (divisor == 0 || gap % divisor > bytes) return gap <= bytes;
    const std::int64_t rest = reach - (term->stride * term->most);
    for (std::int64_t n = std::min(term->most, gap / term->stride);
         n >= 0 && gap - (n * term->stride) <= rest; --n) {
      if (bridges(term + 1, gap - (n * term->stride), rest)) return true;
    }
    return false;
  }

  std::int64_t gap_;
  std::int64_t reach_ = 0;
  std::array<Term, (2 * Shape::max_rank) + 1> terms_{};
  std::ptrdiff_t count_ = 0;
  int steps_left_ = 1 << 20;
};

/// Throws std::invalid_argument if the job might write an element twice.
inline void check_destination(const CopyJob& job) {
  std::int64_t covered = job.to_width;
  for (const CopyAxis& axis : job) {
    if (axis.to < covered) {
      throw std::invalid_argument(
          axis.to == 0 ? "cannot copy into a broadcast view, whose elements share their memory"
                       : "cannot copy into a view whose axes run into each other");
    }
    covered += (axis.extent - 1) * axis.to;
  }
}

/// Throws std::invalid_argument if the result would depend on the order of the writes. Returns
/// false if a move has nothing to do, as its two sides are the same elements.
inline bool check_overlap(const CopyJob& job, bool keeps_type) {
  check_destination(job);
  const auto is_alike = [](const CopyAxis& axis) { return axis.to == axis.from; };
  if (keeps_type && job.to == job.from && std::all_of(job.begin(), job.end(), is_alike))
    return false;
  if (OverlapSearch{job}.may_overlap())
    throw std::invalid_argument(
        "cannot copy between overlapping memory: go through a third tensor");
  return true;
}

}  // namespace allocbench::detail
