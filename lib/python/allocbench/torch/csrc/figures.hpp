#pragma once

#include <algorithm>
#include <array>
#include <cstddef>
#include <cstdint>
#include <utility>

#include <c10/cuda/CUDACachingAllocator.h>

#include "torch_pools.hpp"

// PyTorch describes memory by its segments. To it, each of the pool's live blocks is a segment, and
// the pool's free memory is one more.

namespace allocbench::pytorch {

inline constexpr std::size_t largest_small_block = std::size_t{1} << 20;

/// One GPU's `torch.cuda.memory_stats()`: the pool's and PyTorch's own, added up. A peak is that of
/// the sum, so this must be told after each rise in either.
class Figures {
 public:
  using Stats = c10::cuda::CUDACachingAllocator::DeviceStats;

  Stats stats() const {
    Stats stats = native_;
    for (const auto member : members) stats.*member = sum_.*member;
    stats.num_ooms -= recovered_;
    stats.num_alloc_retries += recovered_;
    return stats;
  }
  std::size_t allocated_bytes() const noexcept {
    return static_cast<std::size_t>(sum_.allocated_bytes[all].current);
  }

  /// `sign` is 1 for an allocation and -1 for a free.
  void count_block(std::size_t bytes, std::int64_t sign) {
    const std::size_t size = detail::round_up(bytes, ForeignBlock::granule);
    const std::int64_t change = sign * static_cast<std::int64_t>(size);
    const std::size_t kind = size <= largest_small_block ? small : large;
    live_[kind] += change;
    for (const std::size_t each : {all, kind}) {
      for (auto* count : {&sum_.allocation, &sum_.active, &sum_.segment}) add((*count)[each], sign);
      add(sum_.allocated_bytes[each], change);
      add(sum_.active_bytes[each], change);
      add(sum_.requested_bytes[each], sign * static_cast<std::int64_t>(bytes));
    }
    recent_peak_ = std::max(recent_peak_, requested_bytes());
  }

  /// The most requested bytes since the last call. It leaves the program's own peaks alone.
  std::int64_t take_recent_peak() { return std::exchange(recent_peak_, requested_bytes()); }

  /// PyTorch's allocator ran out, and then did not, once the pool had made room.
  void count_recovery() noexcept { ++recovered_; }

  /// Reserved memory only grows between trims, so it is enough to call this around those, and after
  /// each use of PyTorch's allocator.
  void follow(std::size_t pool_reserved, const Stats& native) {
    const auto reserved = static_cast<std::int64_t>(pool_reserved);
    const std::int64_t has_free = reserved > live_[small] + live_[large] ? 1 : 0;
    Stats others = native;
    for (const std::size_t kind : {all, large}) others.segment[kind].current += has_free;
    others.reserved_bytes[all].current += reserved;
    others.reserved_bytes[small].current += live_[small];
    others.reserved_bytes[large].current += reserved - live_[small];
    for (const auto member : members) {
      for (const std::size_t kind : {all, small, large})
        add((sum_.*member)[kind], (others.*member)[kind].current - (others_.*member)[kind].current);
    }
    others_ = others;
    native_ = native;
    recent_peak_ = std::max(recent_peak_, requested_bytes());
  }

  void reset_peaks() { for_each_stat(&Stat::reset_peak); }
  void reset_totals() {
    for_each_stat(&Stat::reset_accumulated);
    recovered_ = 0;
  }

 private:
  using Stat = c10::CachingAllocator::Stat;
  using Kind = c10::CachingAllocator::StatType;

  static constexpr auto all = static_cast<std::size_t>(Kind::AGGREGATE);
  static constexpr auto small = static_cast<std::size_t>(Kind::SMALL_POOL);
  static constexpr auto large = static_cast<std::size_t>(Kind::LARGE_POOL);
  static constexpr std::array members{
      &Stats::allocation,   &Stats::segment,         &Stats::active,        &Stats::allocated_bytes,
      &Stats::active_bytes, &Stats::requested_bytes, &Stats::reserved_bytes};

  std::int64_t requested_bytes() const noexcept { return sum_.requested_bytes[all].current; }

  static void add(Stat& stat, std::int64_t change) {
    change >= 0 ? stat.increase(static_cast<std::size_t>(change))
                : stat.decrease(static_cast<std::size_t>(-change));
  }

  void for_each_stat(void (Stat::*action)()) {
    for (const auto member : members) {
      for (Stat& stat : sum_.*member) (stat.*action)();
    }
  }

  Stats sum_;
  Stats native_;
  Stats others_;  ///< The part of the sum that `follow` has added.
  std::array<std::int64_t, 3> live_{};
  std::int64_t recovered_ = 0;
  std::int64_t recent_peak_ = 0;
};

/// A snapshot's entry for a live block, or for free memory if `requested` is zero.
inline auto as_segment(int device, const void* address, std::size_t size, std::size_t requested) {
  c10::cuda::CUDACachingAllocator::SegmentInfo segment;
  segment.device = static_cast<c10::DeviceIndex>(device);
  segment.address = reinterpret_cast<std::size_t>(address);
  segment.total_size = size;
  segment.requested_size = requested;
  segment.allocated_size = segment.active_size = requested != 0 ? size : 0;
  segment.is_large = requested == 0 || size > largest_small_block;
  auto& block = segment.blocks.emplace_back();
  block.size = size;
  block.requested_size = requested;
  block.allocated = block.active = requested != 0;
  return segment;
}

}  // namespace allocbench::pytorch
