#pragma once

#include <algorithm>
#include <array>
#include <cstdint>
#include <cstdlib>
#include <stdexcept>

#include <allocbench/memory/strided_view.hpp>

namespace allocbench::detail {

/// One axis of a copy. The strides are in bytes.
struct CopyAxis {
  std::int64_t extent;
  std::int64_t to;
  std::int64_t from;

  bool operator==(const CopyAxis& other) const noexcept {
    return extent == other.extent && to == other.to && from == other.from;
  }
};

/// A copy between two strided views, with its types reduced to their widths. Its axes run from the
/// destination's smallest stride, which is positive, to its largest, and none could be merged.
struct CopyJob {
  std::byte* to = nullptr;
  const std::byte* from = nullptr;
  std::int64_t to_width = 0;
  std::int64_t from_width = 0;
  std::size_t rank = 0;  ///< At least one.
  std::array<CopyAxis, Shape::max_rank> axes{};

  CopyAxis* begin() noexcept { return axes.data(); }
  CopyAxis* end() noexcept { return axes.data() + rank; }
  const CopyAxis* begin() const noexcept { return axes.data(); }
  const CopyAxis* end() const noexcept { return axes.data() + rank; }

  std::int64_t elements() const noexcept {
    std::int64_t count = 1;
    for (const CopyAxis& axis : *this) count *= axis.extent;
    return count;
  }
  /// Whether the first axis is contiguous on both sides.
  bool has_rows() const noexcept { return axes[0].to == to_width && axes[0].from == from_width; }

  /// Whether every row starts at a multiple of these powers of two.
  bool rows_are_aligned(std::int64_t to_bytes, std::int64_t from_bytes) const noexcept {
    auto to_bits = reinterpret_cast<std::intptr_t>(to);
    auto from_bits = reinterpret_cast<std::intptr_t>(from);
    for (std::size_t i = 1; i < rank; ++i) {
      to_bits |= axes[i].to;
      from_bits |= axes[i].from;
    }
    return to_bits % to_bytes == 0 && from_bits % from_bytes == 0;
  }

  /// Puts the axes in order, and merges those that it can.
  void tidy() noexcept {
    rank = static_cast<std::size_t>(
        std::remove_if(begin(), end(), [](const CopyAxis& axis) { return axis.extent == 1; }) -
        begin());
    for (CopyAxis& axis : *this) {
      if (axis.to < 0) {
        to += (axis.extent - 1) * axis.to;
        from += (axis.extent - 1) * axis.from;
        axis = {axis.extent, -axis.to, -axis.from};
      }
      const auto is_inner = [](const CopyAxis& a, const CopyAxis& b) { return a.to < b.to; };
      std::rotate(std::upper_bound(begin(), &axis, axis, is_inner), &axis, &axis + 1);
    }
    if (rank == 0) axes[rank++] = {1, to_width, from_width};
    CopyAxis* last = begin();
    for (const CopyAxis* next = begin() + 1; next != end(); ++next) {
      const bool continues =
          next->to == last->to * last->extent && next->from == last->from * last->extent;
      continues ? void(last->extent *= next->extent) : void(*++last = *next);
    }
    rank = static_cast<std::size_t>(last - begin()) + 1;
  }

  /// For a copy that keeps its type: makes the elements as wide as the rows allow, up to 8 bytes.
  void widen() noexcept {
    while (has_rows() && to_width < 8 && axes[0].extent % 2 == 0 &&
           rows_are_aligned(2 * to_width, 2 * to_width)) {
      to_width = from_width = 2 * to_width;
      axes[0] = {axes[0].extent / 2, to_width, to_width};
      if (axes[0].extent == 1) tidy();
    }
  }
};

/// The views have one shape, which is not empty. `To` and `From` may be void.
template <class To, class From>
CopyJob make_job(const Strided<To>& to, std::int64_t to_width, const Strided<From>& from,
                 std::int64_t from_width) {
  CopyJob job{static_cast<std::byte*>(static_cast<void*>(to.data)),
              static_cast<const std::byte*>(static_cast<const void*>(from.data)), to_width,
              from_width};
  for (std::size_t axis = to.shape.rank(); axis-- != 0;) {
    // An axis of one index may have any stride, even one that overflows.
    if (to.shape[axis] == 1) continue;
    job.axes[job.rank++] = {static_cast<std::int64_t>(to.shape[axis]), to.strides[axis] * to_width,
                            from.strides[axis] * from_width};
  }
  job.tidy();
  return job;
}

inline void check_alignment(const CopyJob& job, std::int64_t to_bytes, std::int64_t from_bytes) {
  if (!job.rows_are_aligned(to_bytes, from_bytes))
    throw std::invalid_argument("cannot copy elements whose address is no multiple of their size");
}

/// The copy the other way.
inline CopyJob reversed(const CopyJob& job) noexcept {
  CopyJob back{const_cast<std::byte*>(job.from), job.to, job.from_width, job.to_width};
  for (const CopyAxis& axis : job) back.axes[back.rank++] = {axis.extent, axis.from, axis.to};
  back.tidy();
  return back;
}

/// Calls `visit` with parts of the job that each have at most `most` elements.
template <class Visit>
void for_each_part(const CopyJob& job, std::int64_t most, Visit&& visit) {
  if (job.elements() <= most) return visit(job);
  const CopyAxis outer = job.axes[job.rank - 1];
  // A multiple of 16 keeps the second part as well aligned as the first.
  const std::int64_t half = outer.extent >= 32 ? outer.extent / 32 * 16 : outer.extent / 2;
  for (const std::int64_t first : {std::int64_t{0}, half}) {
    CopyJob part = job;
    part.to += first * outer.to;
    part.from += first * outer.from;
    part.axes[job.rank - 1].extent = first == 0 ? half : outer.extent - half;
    part.tidy();
    for_each_part(part, most, visit);
  }
}

}  // namespace allocbench::detail
