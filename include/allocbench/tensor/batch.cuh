#pragma once

#include <algorithm>
#include <cstdint>
#include <vector>

#include <allocbench/tensor/copy.hpp>
#include <allocbench/tensor/detail/piece_copy.cuh>
#include <allocbench/transfer/detail/spans.hpp>

namespace allocbench {

/// Many small copies between the host and one GPU, made as one packed transfer. Add the pairs
/// once, and run them as often as you like. No two destinations may overlap.
class CopyBatch {
 public:
  /// Every pair must go the same way: host to device, or device to host.
  template <class To, class From>
  void add(To&& to, const From& from) {
    detail::check_same_shape(to.view(), from.view());
    const bool up = to.kind() == MemoryKind::device;
    if (up == (from.kind() == MemoryKind::device) || (!sizes_.empty() && up != up_)) {
      throw std::invalid_argument("a CopyBatch holds only uploads, or only downloads");
    }
    if (to.size() == 0) return;
    up_ = up;
    auto* target = reinterpret_cast<std::byte*>(to.data());
    auto* source = const_cast<std::byte*>(reinterpret_cast<const std::byte*>(from.data()));
    offsets_.push_back(hosts_.add(up ? source : target, to.bytes(), 16));
    devices_.push_back(up ? target : source);
    sizes_.push_back(to.bytes());
    largest_ = std::max(largest_, to.bytes());
  }

  /// Device memory is used in the order of `stream`; on return the host memory is done with.
  /// Takes the packed size from `scratch` for the duration.
  void run(StreamRef stream, AllocatorRef scratch) const {
    if (sizes_.empty()) return;
    stream.refuse_capture("A CopyBatch");
    const DeviceGuard guard{stream.device()};
    // On the device: the three tables of a PieceTable, then the payload.
    const std::size_t count = sizes_.size();
    const std::size_t table_bytes =
        detail::round_up(3 * count * sizeof(std::uint64_t), default_alignment);
    auto packed = empty<std::byte>({table_bytes + hosts_.bytes()}, stream, scratch);
    std::byte* payload = packed.data() + table_bytes;
    std::vector<std::uint64_t> tables(table_bytes / sizeof(std::uint64_t));
    for (std::size_t i = 0; i < count; ++i) {
      tables[i] = reinterpret_cast<std::uintptr_t>(up_ ? payload + offsets_[i] : devices_[i]);
      tables[count + i] =
          reinterpret_cast<std::uintptr_t>(up_ ? devices_[i] : payload + offsets_[i]);
      tables[(2 * count) + i] = sizes_[i];
    }
    upload_stager().upload_with(
        packed.data(), up_ ? packed.size() : table_bytes, stream,
        [&](std::byte* staging, std::size_t offset, std::size_t bytes) {
          const std::size_t head = offset < table_bytes ? std::min(bytes, table_bytes - offset) : 0;
          if (head != 0)
            detail::stream_copy(staging, reinterpret_cast<const std::byte*>(tables.data()) + offset,
                                head);
          if (head != bytes)
            move_payload(staging + head, offset + head - table_bytes, bytes - head);
        });
    auto* sources = reinterpret_cast<void**>(packed.data());
    const detail::PieceTable pieces{sources, sources + count,
                                    reinterpret_cast<std::uint64_t*>(sources + (2 * count)),
                                    static_cast<std::uint32_t>(count)};
    if (detail::suits_block_per_piece(count, hosts_.bytes(), largest_)) {
      detail::copy_block_per_piece(pieces, stream);
    } else {
      detail::copy_pieces(pieces, stream, scratch);
    }
    if (up_) return;
    download_stager().download_with(payload, hosts_.bytes(), stream,
                                    [&](std::byte* staging, std::size_t offset, std::size_t bytes) {
                                      move_payload(staging, offset, bytes);
                                    });
  }

 private:
  /// Packs or unpacks the part of the payload that starts at `offset`.
  void move_payload(std::byte* staging, std::size_t offset, std::size_t bytes) const noexcept {
    hosts_.for_each(offset, bytes, [&, this](std::byte* start, detail::Share share) {
      std::byte* host = start + share.in_item;
      std::byte* slot = staging + share.in_range;
      detail::stream_copy(up_ ? slot : host, up_ ? host : slot, share.bytes);
    });
  }

  bool up_ = true;
  std::size_t largest_ = 0;
  detail::Spans<std::byte*> hosts_;
  std::vector<std::byte*> devices_;
  std::vector<std::size_t> sizes_;
  std::vector<std::size_t> offsets_;  // In the packed payload.
};

}  // namespace allocbench
