#pragma once

#include <cstdint>
#include <stdexcept>
#include <vector>

#include <allocbench/layout/detail/transfer_plan.hpp>
#include <allocbench/tensor/detail/piece_table.hpp>

namespace allocbench::detail {

/// What a transfer asks of the GPU. `copy_flats` may be null for a single piece.
struct TransferKernels {
  GpuCopy copy;
  void (*copy_flats)(const PieceTable& flats, StreamRef stream);
};

/// Takes a plan's payload through a default ring, once.
class TransferRun {
 public:
  /// The scratch memory has the three arrays of a PieceTable, and then a segment's place.
  static std::size_t scratch_bytes(const TransferPlan& plan) noexcept {
    return table_bytes(plan) + plan.segment_bytes();
  }

  /// On return, host memory is done with.
  static void run(const TransferPlan& plan, TransferKernels kernels, Bytes scratch,
                  StreamRef stream) {
    if (plan.is_empty()) return;
    if (plan.device().has_index() && plan.device() != stream.device())
      throw std::invalid_argument("a transfer needs a stream of the GPU that its pieces are on");
    if (scratch.size() < scratch_bytes(plan) ||
        (scratch_bytes(plan) != 0 && !is_on(stream, strided(scratch)))) {
      throw std::invalid_argument("this transfer needs " + describe_bytes(scratch_bytes(plan)) +
                                  " of scratch memory on its stream's GPU");
    }
    stream.refuse_capture("A transfer");
    const DeviceGuard guard{stream.device()};
    // Earlier work may still be writing pinned memory, which the threads read at once.
    if (plan.has_pinned()) stream.synchronize();
    TransferRun{plan, kernels, scratch.data(), stream}.send();
  }

 private:
  /// Apart from those of `copy`, as the way without threads is another.
  struct TransferLedgers : Ledgers {};

  TransferRun(const TransferPlan& plan, TransferKernels kernels, std::byte* scratch,
              StreamRef stream)
      : plan_(plan), kernels_(kernels), scratch_(scratch), stream_(stream), up_(plan.is_up()) {
    for (const Segment& segment : plan.segments())
      payload_.add(&segment, segment.pieces.bytes(), default_alignment);
  }

  static std::size_t table_bytes(const TransferPlan& plan) noexcept {
    return round_up(3 * sizeof(std::uint64_t) * plan.flats().size(), default_alignment);
  }
  std::byte* shared_place() const noexcept { return scratch_ + table_bytes(plan_); }

  void send() const {
    constexpr std::size_t few_segments = 4;
    if (plan_.is_all_bytes() && plan_.segments().size() <= few_segments) return copy_each();
    Staging& staging = default_staging(up_);
    staging.ring().prepare(stream_.device());
    if (!up_) {
      fault_in_destinations(staging.ring().team());
      stream_.synchronize();  // The work that a download follows is no part of its time.
    }
    const bool was_idle = !up_ || stream_.is_idle();
    upload_table();
    const auto by = [&, this](Crew crew) {
      return [&staging, crew, this](std::size_t first, std::size_t bytes) {
        return send_range(staging, crew, first, bytes);
      };
    };
    const auto on_threads = by(staging.crew());
    // Other work is too much for one thread, however busy the CPUs are.
    if (!plan_.is_plain() || staging.ring().team().has_guests())
      return static_cast<void>(on_threads(0, payload_.bytes()));
    per_process<TransferLedgers>().copy(
        up_ ? Direction::up : Direction::down, payload_.bytes(), /*fresh=*/false,
        [&] { return was_idle; }, by(Crew::caller), on_threads);
  }

  /// Calls `visit(segment, rows)` for each piece.
  template <class Visit>
  void for_each_piece(const Visit& visit) const {
    for (const Segment& segment : plan_.segments()) {
      segment.pieces.for_each(0, segment.pieces.bytes(),
                              [&](const HostRows& rows, Share) { visit(segment, rows); });
    }
  }

  void copy_each() const {
    for_each_piece([this](const Segment& segment, const HostRows& rows) {
      const Bytes host = rows.memory();
      const Bytes device{segment.place, host.shape(), MemoryKind::device};
      copy_bytes(up_ ? device : host, up_ ? host : device, stream_);
    });
    if (plan_.has_pinned()) stream_.synchronize();
  }

  void fault_in_destinations(CopyTeam& team) const {
    Spans<std::byte*> fresh;
    for_each_piece([&](const Segment& segment, const HostRows& rows) {
      const Bytes host = rows.memory();
      const bool is_large = segment.place != nullptr && host.size() >= huge_page_bytes / 8;
      if (is_large && rows.is_contiguous() && !looks_resident(host.data(), host.size()))
        fresh.add(host.data(), host.size());
    });
    fault_in(team, fresh);
  }

  void upload_table() const {
    const std::size_t count = plan_.flats().size();
    std::vector<std::uint64_t> table(3 * count);
    for (std::size_t i = 0; i < count; ++i) {
      const FlatCopy& flat = plan_.flats()[i];
      table[(up_ ? 0 : count) + i] = reinterpret_cast<std::uintptr_t>(shared_place() + flat.offset);
      table[(up_ ? count : 0) + i] = reinterpret_cast<std::uintptr_t>(flat.device);
      table[(2 * count) + i] = flat.bytes;
    }
    const Shape shape{table.size() * sizeof(std::uint64_t)};
    copy_bytes({scratch_, shape, MemoryKind::device},
               {reinterpret_cast<const std::byte*>(table.data()), shape, MemoryKind::pageable},
               stream_, Route::stock);
  }

  Seconds send_range(Staging& staging, Crew crew, std::size_t first, std::size_t bytes) const {
    const Stores stores = staging.is_through_cache() ? Stores::demoting : Stores::streaming;
    const Ring::Mover on_host = [first, stores, this](std::byte* slot, std::size_t offset,
                                                      std::size_t count) {
      move_on_host(slot, first + offset, count, stores);
    };
    const Ring::Mover carry = [first, this](std::byte* slot, std::size_t offset,
                                            std::size_t count) {
      carry_chunk(slot, first + offset, count);
    };
    return up_ ? staging.ring().send(bytes, stream_, on_host, carry, crew)
               : staging.ring().receive(bytes, stream_, carry, on_host, crew);
  }

  void move_on_host(std::byte* slot, std::size_t offset, std::size_t bytes, Stores stores) const {
    payload_.for_each(offset, bytes, [&, this](const Segment* segment, Share outer) {
      segment->pieces.for_each(outer.in_item, outer.bytes,
                               [&, this](const HostRows& rows, Share inner) {
                                 std::byte* packed = slot + outer.in_range + inner.in_range;
                                 up_ ? rows.pack(packed, inner.in_item, inner.bytes, stores)
                                     : rows.unpack(packed, inner.in_item, inner.bytes);
                               });
    });
  }

  /// Chunks come in order, so the stream keeps one segment out of the next one's way.
  void carry_chunk(std::byte* slot, std::size_t offset, std::size_t bytes) const {
    payload_.for_each(offset, bytes, [&, this](const Segment* segment, Share share) {
      std::byte* host = slot + share.in_range;
      std::byte* device =
          (segment->place != nullptr ? segment->place : shared_place()) + share.in_item;
      if (!up_ && share.in_item == 0) launch_kernels(*segment);
      queue_copy(up_ ? device : host, up_ ? host : device, share.bytes, stream_);
      if (up_ && share.in_item + share.bytes == segment->pieces.bytes()) launch_kernels(*segment);
    });
  }

  void launch_kernels(const Segment& segment) const {
    if (segment.flats != 0) {
      const std::size_t count = plan_.flats().size();
      auto* sources = reinterpret_cast<void**>(scratch_) + segment.first_flat;
      kernels_.copy_flats(
          {sources, sources + count, reinterpret_cast<std::uint64_t*>(sources + (2 * count)),
           static_cast<std::uint32_t>(segment.flats)},
          stream_);
    }
    for (const ScratchJob& each : segment.jobs) {
      CopyJob job = each.job;
      job.from = shared_place() + each.offset;
      job.tidy();
      up_ ? kernels_.copy(job, each.device, each.link, stream_)
          : kernels_.copy(reversed(job), each.link, each.device, stream_);
    }
  }

  const TransferPlan& plan_;
  TransferKernels kernels_;
  std::byte* scratch_;
  StreamRef stream_;
  bool up_;
  Spans<const Segment*> payload_;
};

}  // namespace allocbench::detail
