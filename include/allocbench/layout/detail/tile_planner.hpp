#pragma once

#include <algorithm>
#include <array>
#include <numeric>
#include <optional>
#include <tuple>
#include <utility>

#include <allocbench/layout/detail/tiled.hpp>
#include <allocbench/transfer/detail/job.hpp>

namespace allocbench::detail {

/// Chooses a job's tile, and lays it out in shared memory. tiled.hpp has the terms.
class TilePlanner {
 public:
  explicit TilePlanner(const CopyJob& job)
      : job_(job),
        expects_edges_(
            (reinterpret_cast<std::intptr_t>(job.to) | (job.axes[0].extent * job.to_width)) %
                sector !=
            0) {
    std::iota(by_to_.begin(), by_to_.end(), 0);
    by_from_ = by_to_;
    // A broadcast axis is no stretch of the source, so it comes last.
    const auto key = [&](std::size_t axis) {
      return static_cast<std::uint64_t>(std::abs(job.axes[axis].from)) - 1;
    };
    std::stable_sort(by_from_.begin(), by_from_.begin() + job.rank,
                     [&](auto a, auto b) { return key(a) < key(b); });
  }

  /// Empty if the job has no stretches that are worth a tile.
  std::optional<TilePlan> plan() {
    for (std::int64_t most = tile_bytes() / job_.from_width;
         most >= 256 && job_.axes[0].to == job_.to_width; most = most * 3 / 4) {
      choose_tile(most);
      const std::optional<TilePlan> plan = lay_out();
      if (!plan) continue;
      const auto chained = expects_edges_ && plan->is_ragged ? lay_out_chained() : std::nullopt;
      return chained ? chained : plan;
    }
    return std::nullopt;
  }

 private:
  using Order = std::array<std::size_t, Shape::max_rank>;
  using WarpPlaces = std::array<unsigned, 32>;

  static constexpr std::int64_t sector = sector_bytes;
  static constexpr std::int64_t line = line_bytes;
  static constexpr std::int64_t most_shared_bytes = 48 << 10;

  /// The indices along an axis that neighbouring tiles share.
  struct Overlap {
    std::size_t axis;
    std::int64_t indices;
  };

  std::int64_t extent(std::size_t axis) const { return job_.axes[axis].extent; }

  /// A copy of a few megabytes needs small tiles to keep every multiprocessor busy. One of single
  /// bytes has the most to do in each, and needs smaller ones still.
  std::int64_t tile_bytes() const {
    const std::int64_t bytes = job_.elements() * job_.from_width;
    if (job_.from_width == 1 && bytes < 32 << 20)
      return std::clamp<std::int64_t>(bytes / 512, 4 << 10, 12 << 10);
    return std::clamp<std::int64_t>(bytes / 256, 4 << 10, 24 << 10);
  }

  /// The first axis in an order that the tile does not span, and the elements up to and along it.
  std::pair<std::size_t, std::int64_t> stretch(const Order& order) const {
    std::int64_t elements = 1;
    for (std::size_t i = 0; i < job_.rank; ++i) {
      elements *= tile_[order[i]];
      if (tile_[order[i]] < extent(order[i])) return {order[i], elements};
    }
    return {job_.rank, elements};
  }

  /// About `wanted`, but so that the tiles overlap little, and start on sectors where they can.
  std::int64_t fitted(std::size_t axis, std::int64_t wanted) const {
    const CopyAxis& along = job_.axes[axis];
    const std::int64_t even = divide_up(
        along.extent, std::max<std::int64_t>(1, ((2 * along.extent) + wanted) / (2 * wanted)));
    std::int64_t unit = sector / std::gcd(sector, std::gcd(along.to, along.from));
    if (expects_edges_ && axis != 0) unit = 1;
    const auto with_unit = [&] { return std::min(along.extent, divide_up(even, unit) * unit); };
    while (unit > 1 &&
           divide_up(along.extent, with_unit()) * with_unit() > along.extent + (along.extent / 16))
      unit /= 2;
    return with_unit();
  }

  /// Doubles the shorter of the two stretches, again and again.
  void choose_tile(std::int64_t most) {
    tile_.fill(1);
    std::int64_t elements = 1;
    const auto grow = [&, this](std::size_t axis) {
      if (axis == job_.rank) return false;
      const std::int64_t others = elements / tile_[axis];
      std::int64_t longer = fitted(axis, 2 * tile_[axis]);
      if (longer <= tile_[axis]) longer = fitted(axis, 3 * tile_[axis]);
      if (longer <= tile_[axis] || longer > 4 * tile_[axis])
        longer = std::min(extent(axis), 2 * tile_[axis]);
      if (others * longer > most) return false;
      tile_[axis] = longer;
      elements = others * longer;
      return true;
    };
    for (bool grew = true; grew;) {
      auto [first, to_elements] = stretch(by_to_);
      auto [second, from_elements] = stretch(by_from_);
      if (to_elements * job_.to_width > (expects_edges_ ? 2 : 1) * from_elements * job_.from_width)
        std::swap(first, second);
      grew = grow(first) || grow(second);
    }
  }

  /// Lengthens the tile along its runs, to overlap the next. Empty if that costs too much.
  std::optional<TilePlan> lay_out_chained() {
    const auto [axis, elements] = stretch(by_to_);
    if (axis == job_.rank) return std::nullopt;
    const std::int64_t per_index = elements / tile_[axis];
    const std::int64_t spare = (sector / job_.to_width) - 1;
    const std::int64_t overlap = divide_up(spare, per_index);
    if (2 * overlap > tile_[axis]) return std::nullopt;
    const std::int64_t step =
        divide_up(extent(axis) - overlap, divide_up(extent(axis) - overlap, tile_[axis]));
    tile_[axis] = step + overlap;
    std::optional<TilePlan> plan = lay_out({axis, overlap});
    // Runs continue one another only if each is the tile's whole stretch.
    if (!plan || plan->columns.count() != tile_[axis] * per_index) return std::nullopt;
    plan->own_columns = static_cast<std::uint32_t>((step * per_index) + spare);
    return plan;
  }

  std::optional<TilePlan> lay_out(Overlap overlap = {}) const {
    TilePlan plan;
    add_tiles(plan, overlap);
    Strides pitches{};
    const std::int64_t data_bytes = add_rows(plan, pitches);
    if (data_bytes > most_shared_bytes) return std::nullopt;
    add_runs(plan, pitches);
    choose_swizzle(plan);
    plan.rows_at = static_cast<std::uint32_t>(divide_up(data_bytes, 8 * line) * 8 * line);
    plan.runs_at = plan.rows_at + (line_bytes * plan.rows.count());
    plan.places_at = plan.runs_at + (line_bytes * plan.runs.count());
    const auto line_elements = static_cast<std::uint32_t>(line / job_.to_width);
    // An odd number of entries spreads the threads that write them over the banks.
    if (plan.column_pitch == 0)
      plan.places_bytes =
          (divide_up(plan.columns.count(), line_elements) | 1) * 2 * TilePlan::places_at_once;
    plan.shared_bytes = plan.places_at + (line_elements * plan.places_bytes);
    return plan.shared_bytes <= most_shared_bytes ? std::optional{plan} : std::nullopt;
  }

  /// A tile's neighbours on both sides share its cache lines, so they should run soon after it.
  void add_tiles(TilePlan& plan, Overlap overlap) const {
    constexpr std::int64_t many_tiles = 200;
    const auto tiles_along = [this](std::size_t axis) {
      return axis == job_.rank ? 1 : divide_up(extent(axis), tile_[axis]);
    };
    std::size_t first = stretch(by_to_).first;
    std::size_t second = stretch(by_from_).first;
    if (tiles_along(first) > std::max(many_tiles, tiles_along(second))) std::swap(first, second);
    Order order = by_to_;
    const auto end = order.begin() + job_.rank;
    for (const std::size_t axis : {second, first}) {
      if (const auto found = std::find(order.begin(), end, axis); found != end)
        std::rotate(order.begin(), found, found + 1);
    }
    for (std::size_t i = 0; i < job_.rank; ++i) {
      const std::size_t axis = order[i];
      const std::int64_t shared = axis == overlap.axis ? overlap.indices : 0;
      const std::uint32_t before = plan.tiles.count();
      plan.tiles.add(extent(axis), {job_.axes[axis].to, job_.axes[axis].from}, tile_[axis], shared);
      if (shared == 0) continue;
      plan.chain_step = Divisor{before};
      plan.chain_tiles = Divisor{plan.tiles.count() / before};
    }
  }

  /// Gives each axis its stride in shared memory, and returns the bytes that the rows take there.
  std::int64_t add_rows(TilePlan& plan, Strides& pitches) const {
    // A row takes in small gaps, whose lines would be fetched anyway.
    std::int64_t row_bytes = job_.from_width;
    unsigned in_row = 0;
    auto bits = reinterpret_cast<std::intptr_t>(job_.from) | plan.tiles.bits().from;
    for (std::size_t i = 0; i < job_.rank; ++i) {
      const std::size_t axis = by_from_[i];
      const std::int64_t stride = job_.axes[axis].from;
      if (std::abs(stride) >= row_bytes + line && tile_[axis] > 1) {
        bits |= stride;
        continue;
      }
      in_row |= 1U << axis;
      pitches[axis] = stride;
      row_bytes += (tile_[axis] - 1) * std::abs(stride);
      plan.row_start += (tile_[axis] - 1) * std::min<std::int64_t>(stride, 0);
    }
    const std::int64_t most_lead = line - std::gcd(line, (bits | plan.row_start) & (line - 1));
    plan.row_lines = Divisor{divide_up(most_lead + row_bytes, line)};
    plan.row_bytes = static_cast<std::uint32_t>(row_bytes);
    std::int64_t bytes = plan.row_lines.value * line;

    // In the destination's order, so that the places along a run are evenly spaced.
    for (std::size_t axis = 0; axis < job_.rank; ++axis) {
      if ((in_row >> axis & 1U) != 0) continue;
      pitches[axis] = bytes + ((job_.axes[axis].from - bytes) & (line - 1));
      bytes = pitches[axis] * tile_[axis];
    }
    // In the source's order, so that neighbouring threads load neighbouring rows.
    for (std::size_t i = 0; i < job_.rank; ++i) {
      const std::size_t axis = by_from_[i];
      if ((in_row >> axis & 1U) == 0)
        plan.rows.add(tile_[axis], {pitches[axis], job_.axes[axis].from});
    }
    return (divide_up(bytes, line) + 1) * line;
  }

  void add_runs(TilePlan& plan, const Strides& pitches) const {
    Strides pieces;
    pieces.fill(1);
    for (std::size_t axis = 0; axis < job_.rank; ++axis) {
      const std::int64_t stride = job_.axes[axis].to;
      if (stride != plan.columns.count() * job_.to_width) break;
      // A long stretch is cut into runs, to keep the table of their places small.
      const std::int64_t room =
          axis == 0 && pitches[0] > 0
              ? tile_[0]
              : std::max<std::int64_t>(1, (expects_edges_ ? 512 : 256) / plan.columns.count());
      const std::int64_t even = divide_up(tile_[axis], divide_up(tile_[axis], room));
      const std::int64_t unit = sector / std::gcd(sector, stride);
      const std::int64_t aligned = std::min(tile_[axis], divide_up(even, unit) * unit);
      pieces[axis] = aligned <= std::min(room, even + (even / 8)) ? aligned : even;
      plan.columns.add(pieces[axis], {stride, pitches[axis]});
      plan.lowest_column +=
          static_cast<std::int32_t>((pieces[axis] - 1) * std::min<std::int64_t>(pitches[axis], 0));
      if (pieces[axis] < tile_[axis]) break;
    }
    // In the source's order, so that the runs of a warp share words of shared memory.
    for (std::size_t i = 0; i < job_.rank; ++i) {
      const std::size_t axis = by_from_[i];
      plan.runs.add(tile_[axis], {job_.axes[axis].to, pitches[axis]}, pieces[axis]);
    }
    const std::int64_t in_sector = sector / job_.to_width;
    const std::int64_t columns = plan.columns.count();
    const bool is_aligned =
        (reinterpret_cast<std::intptr_t>(job_.to) | plan.tiles.bits().to | plan.runs.bits().to) %
            sector ==
        0;
    plan.is_ragged = !is_aligned || columns % in_sector != 0;
    if (plan.columns.rank() == 1 && pitches[0] > 0)
      plan.column_pitch = static_cast<std::int32_t>(pitches[0]);
    plan.run_lines = Divisor{2 * std::max<std::int64_t>(columns / in_sector, 1)};
  }

  /// Tries each swizzle, with and without a twist.
  void choose_swizzle(TilePlan& plan) const {
    std::tuple best{~0U, false, 0U};
    for (const bool is_twisted : {false, true}) {
      if (is_twisted && job_.to_width != 1) break;
      plan.is_twisted = is_twisted;
      const WarpPlaces places = first_gather(plan);
      for (plan.swizzle = 9; plan.swizzle >= 3; --plan.swizzle) {
        if (const unsigned turns = turns_of(plan, places); turns < std::get<0>(best))
          best = {turns, is_twisted, plan.swizzle};
      }
    }
    std::tie(std::ignore, plan.is_twisted, plan.swizzle) = best;
  }

  /// What the first warp first reads from shared memory, in order.
  WarpPlaces first_gather(const TilePlan& plan) const {
    WarpPlaces places{};
    for (unsigned lane = 0; lane < places.size(); ++lane) {
      const Offsets run = plan.runs.at(lane / plan.run_lines.value);
      const std::int64_t head =
          plan.is_ragged ? -(reinterpret_cast<std::intptr_t>(job_.to) + run.to) & (sector - 1) : 0;
      const auto column = static_cast<std::uint32_t>(
          (head + (lane % plan.run_lines.value * line) + (std::int64_t{4} * plan.twist_of(lane))) /
          job_.to_width);
      places[lane] =
          static_cast<unsigned>(run.from - plan.row_start + plan.columns.at(column).from);
    }
    std::sort(places.begin(), places.end());
    return places;
  }

  /// Shared memory has a bank for each lane, and each bank gives one word at a time.
  static unsigned turns_of(const TilePlan& plan, const WarpPlaces& places) {
    WarpPlaces words_by_bank{};
    unsigned last = ~0U;
    for (const unsigned place : places) {
      const unsigned word = plan.swizzled(place) / 4;
      if (std::exchange(last, word) != word) ++words_by_bank[word % words_by_bank.size()];
    }
    return *std::max_element(words_by_bank.begin(), words_by_bank.end());
  }

  const CopyJob& job_;
  bool expects_edges_;  ///< Then runs are made longer, to have fewer.
  Order by_to_{};
  Order by_from_{};
  std::array<std::int64_t, Shape::max_rank> tile_{};
};

}  // namespace allocbench::detail
