#pragma once

#include <array>
#include <cstdint>
#include <stdexcept>
#include <utility>
#include <vector>

#include <allocbench/layout/detail/checks.hpp>
#include <allocbench/layout/detail/host_rows.hpp>
#include <allocbench/layout/detail/indexing.hpp>
#include <allocbench/transfer/detail/spans.hpp>

// How a list of pieces crosses the link as one payload.
//
// A piece crosses densely, in the order of its host memory and in its narrower type. So the host
// only skips gaps and converts, and whatever permutes or repeats is left to the GPU.
//
// The payload is a row of *segments*, each of which has one place on the GPU. A large piece that is
// *flat*, or the same on the GPU as on the link, is a segment whose place is its own memory. The
// others share segments whose place is the scratch memory, and kernels take them from there.

namespace allocbench::detail {

/// A kernel's copy between a piece's own memory, which is `job.to`, and the scratch memory.
struct ScratchJob {
  CopyJob job;
  std::size_t offset;
  ElementType link;
  ElementType device;
};

/// A stretch of a small flat piece. One launch copies all of a segment's.
struct FlatCopy {
  std::byte* device;
  std::size_t offset;
  std::size_t bytes;
};

struct Segment {
  std::byte* place = nullptr;  ///< Null for the scratch memory.
  Spans<HostRows> pieces;
  std::vector<ScratchJob> jobs;
  std::size_t first_flat = 0;
  std::size_t flats = 0;
};

class TransferPlan {
 public:
  /// Enough that a segment's kernels leave the link idle for little of its time.
  static constexpr std::size_t default_scratch_bytes = std::size_t{16} << 20;

  explicit TransferPlan(std::size_t most_scratch_bytes = default_scratch_bytes)
      : most_scratch_(static_cast<std::int64_t>(most_scratch_bytes)) {}

  /// One side is in host memory, and the other on a GPU. With an index, each is one of its rows.
  /// Throws std::invalid_argument, and then has added nothing.
  template <class To, class From>
  void add(const Strided<To>& to, ElementType to_type, const Strided<From>& from,
           ElementType from_type, const RowIndex& index = {}) {
    check_shapes(to.shape, from.shape);
    const bool up = to.kind == MemoryKind::device;
    if (up == (from.kind == MemoryKind::device) || (!is_empty() && up != up_))
      throw std::invalid_argument("a transfer holds only uploads, or only downloads");
    const Device device = up ? to.device : from.device;
    if (device.has_index() && device_.has_index() && device != device_)
      throw std::invalid_argument("a transfer's pieces must be on one GPU");
    if (to.shape.size() == 0 || index.count == 0) return;

    CopyJob piece = make_job(to, width_of(to_type), from, width_of(from_type));
    check_destination(with_index(piece, index));
    if (up) piece = reversed(piece);
    const Conversion conversion{up ? from_type : to_type, up ? to_type : from_type, up};
    // The threads read, and move, elements at any address.
    const bool host_may_stray = up || conversion.on_host == nullptr;
    check_alignment(piece, host_may_stray ? 1 : piece.to_width, piece.from_width);

    up_ = up;
    if (device.has_index()) device_ = device;
    has_pinned_ = has_pinned_ || (up ? from.kind : to.kind) == MemoryKind::pinned;
    add_in_parts(piece, index, conversion);
  }

  bool is_empty() const noexcept { return segments_.empty(); }
  bool is_up() const noexcept { return up_; }
  Device device() const noexcept { return device_; }
  bool has_pinned() const noexcept { return has_pinned_; }
  /// Whether the threads have nothing to do but copy long rows.
  bool is_plain() const noexcept { return is_plain_; }
  /// Whether each segment is one piece that is contiguous on both sides, and keeps its type.
  bool is_all_bytes() const noexcept { return is_all_bytes_; }
  const std::vector<Segment>& segments() const noexcept { return segments_; }
  const std::vector<FlatCopy>& flats() const noexcept { return flats_; }
  /// The most that a segment takes of the scratch memory.
  std::size_t segment_bytes() const noexcept { return segment_bytes_; }

 private:
  static constexpr std::size_t line = 64;
  /// The link takes longer over this much than a call of cudaMemcpyAsync takes.
  static constexpr std::int64_t own_segment_bytes = 256 << 10;
  /// Packing costs as much as this many calls.
  static constexpr std::size_t few_pieces = 4;
  /// What one block of threads copies.
  static constexpr std::size_t flat_copy_bytes = 16 << 10;

  static CopyJob with_index(CopyJob job, const RowIndex& index) noexcept {
    if (index.count == 1) return job;
    job.axes[job.rank++] = {index.count, index.device_stride, 0};
    job.tidy();
    return job;
  }

  /// A piece, whose `to` is the host's side, as a job from the link to the GPU.
  static CopyJob from_link(const CopyJob& piece, const RowIndex& index, std::int64_t width,
                           std::int64_t& link_bytes) noexcept {
    CopyJob job{const_cast<std::byte*>(piece.from), nullptr, piece.from_width, width};
    link_bytes = width;
    const auto add_axis = [&](std::int64_t extent, std::int64_t stride, bool repeats) {
      if (extent != 1) job.axes[job.rank++] = {extent, stride, repeats ? 0 : link_bytes};
      if (!repeats) link_bytes *= extent;
    };
    for (const CopyAxis& axis : piece) add_axis(axis.extent, axis.from, axis.to == 0);
    add_axis(index.count, index.device_stride, /*repeats=*/false);
    return job;
  }

  void add_in_parts(const CopyJob& piece, const RowIndex& index, const Conversion& conversion) {
    std::int64_t bytes = 0;
    const CopyJob job = from_link(piece, index, width_of(conversion.link), bytes);
    const bool is_flat = conversion.link == conversion.device &&
                         std::all_of(job.begin(), job.end(),
                                     [](const CopyAxis& axis) { return axis.to == axis.from; });
    if (is_flat || bytes <= most_scratch_)
      return add_part({piece, index, conversion}, job, bytes, is_flat, conversion);
    if (index.count == 1) {
      return for_each_part(piece, piece.elements() - 1, [&, this](const CopyJob& half) {
        add_in_parts(half, index, conversion);
      });
    }
    const std::int64_t step = std::max<std::int64_t>(1, most_scratch_ / (bytes / index.count));
    for (std::int64_t first = 0; first < index.count; first += step) {
      CopyJob part = piece;
      part.from += first * index.device_stride;
      add_in_parts(part, index.part(first, step), conversion);
    }
  }

  void add_part(const HostRows& host, const CopyJob& job, std::int64_t link_bytes, bool is_flat,
                const Conversion& conversion) {
    const auto bytes = static_cast<std::size_t>(link_bytes);
    const bool stands_alone =
        is_flat &&
        (link_bytes >= std::min(own_segment_bytes, most_scratch_) || segments_.size() < few_pieces);
    is_plain_ = is_plain_ && host.is_plain();
    is_all_bytes_ = is_all_bytes_ && stands_alone && is_plain_ && host.is_contiguous();
    if (stands_alone) {
      Segment& own = segments_.emplace_back();
      own.place = job.to;
      own.pieces.add(host, bytes);
      return;
    }
    Segment& shared = segment_with_room(bytes);
    const std::size_t offset = shared.pieces.add(host, bytes, line);
    segment_bytes_ = std::max(segment_bytes_, shared.pieces.bytes());
    if (!is_flat) return shared.jobs.push_back({job, offset, conversion.link, conversion.device});
    for (std::size_t done = 0; done < bytes; done += flat_copy_bytes, ++shared.flats)
      flats_.push_back({job.to + done, offset + done, std::min(flat_copy_bytes, bytes - done)});
  }

  Segment& segment_with_room(std::size_t bytes) {
    if (segment_bytes_ == 0 || round_up(segments_[shared_].pieces.bytes(), line) + bytes >
                                   static_cast<std::size_t>(most_scratch_)) {
      shared_ = segments_.size();
      segments_.emplace_back().first_flat = flats_.size();
    }
    return segments_[shared_];
  }

  std::int64_t most_scratch_;
  bool up_ = true;
  Device device_ = Device::cuda();
  bool has_pinned_ = false;
  bool is_plain_ = true;
  bool is_all_bytes_ = true;
  std::vector<Segment> segments_;
  std::size_t shared_ = 0;  ///< The latest segment in scratch memory, once there is one.
  std::vector<FlatCopy> flats_;
  std::size_t segment_bytes_ = 0;
};

}  // namespace allocbench::detail
