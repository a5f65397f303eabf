#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>

#include <c10/core/CachingDeviceAllocator.h>

#include "torch_pools.hpp"

namespace allocbench::pytorch {

/// One GPU's `torch.cuda.memory_stats()`. Those about PyTorch's own segments stay zero.
class Figures {
 public:
  using Stats = c10::CachingDeviceAllocator::DeviceStats;

  Figures() { stats_.max_split_size = -1; }

  const Stats& stats() const noexcept { return stats_; }
  std::size_t allocated_bytes() const noexcept {
    return static_cast<std::size_t>(stats_.allocated_bytes[all].current);
  }

  void count_block(std::size_t bytes, bool is_allocation) {
    const std::size_t rounded = detail::round_up(bytes, TorchPools::granule);
    const auto change = [is_allocation](Stat& stat, std::size_t amount) {
      is_allocation ? stat.increase(amount) : stat.decrease(amount);
    };
    for (const std::size_t kind : {all, rounded <= largest_small_block ? small : large}) {
      change(stats_.allocation[kind], 1);
      change(stats_.active[kind], 1);
      change(stats_.allocated_bytes[kind], rounded);
      change(stats_.active_bytes[kind], rounded);
      change(stats_.requested_bytes[kind], bytes);
    }
  }

  void count_failure() noexcept { ++stats_.num_ooms; }

  /// The pool only grows between trims, so it need be asked only around those.
  void follow(const PoolStats& pool) {
    const auto now = static_cast<std::int64_t>(pool.reserved_bytes);
    for (const std::size_t kind : {all, large}) {
      Stat& stat = stats_.reserved_bytes[kind];
      now > stat.current ? stat.increase(now - stat.current) : stat.decrease(stat.current - now);
      stat.peak = std::max(stat.peak, static_cast<std::int64_t>(pool.peak_reserved_bytes));
    }
  }

  void reset_peaks() { for_each_stat(&Stat::reset_peak); }
  void reset_totals() {
    for_each_stat(&Stat::reset_accumulated);
    stats_.num_ooms = 0;
  }

 private:
  using Stat = c10::CachingAllocator::Stat;
  using Kind = c10::CachingAllocator::StatType;

  static constexpr auto all = static_cast<std::size_t>(Kind::AGGREGATE);
  static constexpr auto small = static_cast<std::size_t>(Kind::SMALL_POOL);
  static constexpr auto large = static_cast<std::size_t>(Kind::LARGE_POOL);
  static constexpr std::size_t largest_small_block = std::size_t{1} << 20;

  void for_each_stat(void (Stat::*action)()) {
    for (auto* kinds : {&stats_.allocation, &stats_.active, &stats_.allocated_bytes,
                        &stats_.active_bytes, &stats_.requested_bytes, &stats_.reserved_bytes}) {
      for (Stat& stat : *kinds) (stat.*action)();
    }
  }

  Stats stats_;
};

}  // namespace allocbench::pytorch
