#pragma once

#include <allocbench/layout/detail/indexing.hpp>

// The tiled kernel, for a copy whose two sides are contiguous along different axes, or are aligned
// differently. A block takes a *tile*, a box of indices that is long on both sides, through shared
// memory. Global memory is read and written in aligned *lines* of 16 bytes:
//
// 1. It loads the tile's *rows*, which are its stretches of the source. Each keeps its place within
//    a line, so an element's *place* in shared memory is a sum of strides.
// 2. It stores the tile's *runs*, which are its stretches of the destination. Each line's elements
//    are gathered from shared memory and converted. A run's two *edges*, outside its whole
//    *sectors* of 32 bytes, are each one store by a warp.
//
// The GPU's cache is slow to take part of a sector. So tiles whose runs continue one another form a
// *chain*, and overlap by a sector. Then only the ends of the chain have edges to store.
//
// The rows, the runs and the places along a run are in tables, so a line costs as few instructions
// at any rank.

namespace allocbench::detail {

inline constexpr unsigned line_bytes = 16;
inline constexpr unsigned sector_bytes = 32;

struct TilePlan {
  /// The table of places is read this many entries at a time, so it has a copy for each shift.
  static constexpr unsigned places_at_once = 4;

  Odometer tiles;    ///< Offsets in the destination and the source.
  Odometer rows;     ///< In shared memory and the source.
  Odometer runs;     ///< In the destination and shared memory.
  Odometer columns;  ///< The elements of a run: likewise.
  std::uint32_t row_bytes = 0;
  Divisor row_lines;
  Divisor run_lines;  ///< Two for each whole sector that a run may have, and at least two.
  Divisor run_edges;  ///< The elements that may be outside them, if `is_ragged`.
  bool is_ragged = false;
  Divisor chain_step;  ///< In blocks, from a tile to the next of its chain.
  Divisor chain_tiles;
  std::uint32_t own_columns = 0;   ///< A sector that reaches past these is left to the next tile.
  std::int64_t row_start = 0;      ///< From a tile's first element to the start of its first row.
  std::int64_t lowest_column = 0;  ///< The least place along a run, from its first element's.
  /// Lines reach past their rows. A tile that starts outside this range might read past the ends of
  /// the source, and takes its elements one by one.
  std::int64_t first_safe = 0;
  std::int64_t last_safe = 0;
  /// A line is left out of shared memory after each 2^skew bytes, to spread a warp over the banks.
  unsigned skew = 31;
  // Shared memory has the data, then the tables.
  std::uint32_t rows_at = 0;
  std::uint32_t runs_at = 0;
  std::uint32_t places_at = 0;
  std::uint32_t places_bytes = 0;  ///< Of one copy.
  std::uint32_t shared_bytes = 0;

  unsigned blocks() const noexcept { return tiles.count(); }
};

/// From global to shared memory. The line is there after `await_lines`.
__host__ __device__ inline void fetch_line(std::byte* to, const std::byte* from) {
#if defined(__CUDA_ARCH__) && __CUDA_ARCH__ >= 800
  // The hint has the cache take 128 bytes, the rest of which another tile soon wants.
  asm volatile("cp.async.cg.shared.global.L2::128B [%0], [%1], 16;"
               :
               : "r"(static_cast<unsigned>(__cvta_generic_to_shared(to))), "l"(from));
#else
  store(to, load<Pack<std::uint32_t, line_bytes / 4>>(from));
#endif
}

__host__ __device__ inline void await_lines() {
#if defined(__CUDA_ARCH__) && __CUDA_ARCH__ >= 800
  asm volatile("cp.async.wait_all;" : : : "memory");
#endif
}

/// One thread's part of each step. Every thread of the block must finish a step before the next.
template <class Convert>
class TileThread {
 public:
  __host__ __device__ TileThread(const TilePlan& plan, std::byte* to, const std::byte* from,
                                 std::byte* shared, unsigned block, unsigned thread)
      : plan_(plan), shared_(shared), thread_(thread) {
    const Offsets tile = plan.tiles.at(block);
    to_ = to + tile.to;
    from_ = from + tile.from + plan.row_start;
    is_safe_ = plan.first_safe <= tile.from && tile.from <= plan.last_safe;
    const unsigned steps = plan.chain_step.into(block);
    const unsigned in_chain = steps - (plan.chain_tiles.into(steps) * plan.chain_tiles.value);
    starts_chain_ = in_chain == 0;
    ends_chain_ = in_chain + 1 == plan.chain_tiles.value;
  }

  __host__ __device__ void list_rows() const {
    ALLOCBENCH_NO_UNROLL
    for (unsigned row = thread_; row < plan_.rows.count(); row += copy_threads) {
      const Offsets at = plan_.rows.at(row);
      const unsigned lead = is_safe_ ? within_line(from_ + at.from) : 0;
      set_start(plan_.rows_at, row, from_ + at.from - lead, within_line(from_) + at.to - lead);
    }
  }

  __host__ __device__ void load_rows() const {
    is_safe_ ? load_lines() : load_elements();
    list_runs();
    await_lines();
  }

  __host__ __device__ void store_runs(Convert convert) const {
    store_lines(convert);
    if (plan_.is_ragged && (starts_chain_ || ends_chain_)) store_edges(convert);
  }

 private:
  using To = typename Convert::To;
  using From = typename Convert::From;

  static constexpr unsigned line_elements = line_bytes / sizeof(To);
  static constexpr unsigned sector_elements = sector_bytes / sizeof(To);
  static constexpr unsigned group =
      line_elements < TilePlan::places_at_once ? line_elements : TilePlan::places_at_once;

  /// Of a row or a run, as the tables in shared memory hold it.
  struct alignas(16) Start {
    std::byte* address;
    unsigned place;
    unsigned head;  ///< A run's elements before its first whole sector.
  };

  __host__ __device__ static unsigned within_line(const std::byte* address) {
    return static_cast<unsigned>(reinterpret_cast<std::uintptr_t>(address)) % line_bytes;
  }
  __host__ __device__ std::byte* at_place(unsigned place) const {
    return shared_ + (place + ((place >> plan_.skew) * line_bytes));
  }
  __host__ __device__ Start start_of(unsigned table, unsigned index) const {
    const auto words =
        load<Pack<std::uint64_t, 2>>(shared_ + (table + (index * unsigned{sizeof(Start)})));
    auto* address = reinterpret_cast<std::byte*>(words.at[0]);
#ifdef __CUDA_ARCH__
    __builtin_assume(__isGlobal(address));
#endif
    return {address, static_cast<unsigned>(words.at[1]), static_cast<unsigned>(words.at[1] >> 32)};
  }
  __host__ __device__ void set_start(unsigned table, unsigned index, const std::byte* address,
                                     std::int64_t place) const {
    const std::uint64_t head =
        (0 - reinterpret_cast<std::uintptr_t>(address)) % sector_bytes / sizeof(To);
    store(shared_ + (table + (index * unsigned{sizeof(Start)})),
          Pack<std::uint64_t, 2>{reinterpret_cast<std::uintptr_t>(address),
                                 (head << 32) | static_cast<unsigned>(place)});
  }
  /// In the copy of the table in which this column's entry is aligned.
  __host__ __device__ std::byte* places_from(unsigned column) const {
    return shared_ +
           (plan_.places_at + (column % group * plan_.places_bytes) + (column / group * group * 2));
  }

  __host__ __device__ void list_runs() const {
    ALLOCBENCH_NO_UNROLL
    for (unsigned run = thread_; run < plan_.runs.count(); run += copy_threads) {
      const Offsets at = plan_.runs.at(run);
      set_start(plan_.runs_at, run, to_ + at.to,
                within_line(from_) + at.from + plan_.lowest_column - plan_.row_start);
    }
    // From the last thread down, so that other warps do this than list the runs.
    ALLOCBENCH_NO_UNROLL
    for (unsigned column = copy_threads - 1 - thread_; column < plan_.columns.count();
         column += copy_threads) {
      const auto place =
          static_cast<std::uint16_t>(plan_.columns.at(column).from - plan_.lowest_column);
      ALLOCBENCH_UNROLL
      for (unsigned shift = 0; shift < group; ++shift) {
        if (column >= shift) store(places_from(shift) + ((column - shift) * 2), place);
      }
    }
  }

  __host__ __device__ void load_lines() const {
    ALLOCBENCH_NO_UNROLL
    for (unsigned index = thread_; index < plan_.rows.count() * plan_.row_lines.value;
         index += copy_threads) {
      const unsigned row = plan_.row_lines.into(index);
      const unsigned along = (index - (row * plan_.row_lines.value)) * line_bytes;
      const Start start = start_of(plan_.rows_at, row);
      fetch_line(at_place(start.place + along), start.address + along);
    }
  }

  __host__ __device__ void load_elements() const {
    ALLOCBENCH_NO_UNROLL
    for (unsigned index = thread_; index < plan_.rows.count() * plan_.row_lines.value;
         index += copy_threads) {
      const unsigned row = plan_.row_lines.into(index);
      const unsigned along = (index - (row * plan_.row_lines.value)) * line_bytes;
      const Start start = start_of(plan_.rows_at, row);
      Pack<From, line_bytes / sizeof(From)> loaded{};
      ALLOCBENCH_UNROLL
      for (unsigned k = 0; k < line_bytes; k += sizeof(From)) {
        if (along + k < plan_.row_bytes)
          loaded.at[k / sizeof(From)] = load<From>(start.address + along + k);
      }
      ALLOCBENCH_UNROLL
      for (unsigned k = 0; k < line_bytes; k += sizeof(From)) {
        if (along + k < plan_.row_bytes)
          store(at_place(start.place + along + k), loaded.at[k / sizeof(From)]);
      }
    }
  }

  __host__ __device__ void store_lines(Convert convert) const {
    const unsigned columns = ends_chain_ ? plan_.columns.count() : plan_.own_columns;
    ALLOCBENCH_NO_UNROLL
    for (unsigned index = thread_; index < plan_.runs.count() * plan_.run_lines.value;
         index += copy_threads) {
      const unsigned run = plan_.run_lines.into(index);
      const Start start = start_of(plan_.runs_at, run);
      const unsigned along = index - (run * plan_.run_lines.value);
      if (start.head + (((along | 1) + 1) * line_elements) > columns) continue;
      const unsigned column = start.head + (along * line_elements);
      const std::byte* table = places_from(column);
      Pack<Pack<To, group>, line_elements / group> line;
      ALLOCBENCH_UNROLL
      for (unsigned part = 0; part < line_elements / group; ++part) {
        const auto places = load<Pack<std::uint16_t, group>>(table + (2 * group * part));
        Pack<From, group> gathered;
        ALLOCBENCH_UNROLL
        for (unsigned k = 0; k < group; ++k)
          gathered.at[k] = load<From>(at_place(start.place + places.at[k]));
        line.at[part] = convert(gathered);
      }
      store(start.address + (column * unsigned{sizeof(To)}), line);
    }
  }

  /// A thread keeps to one column, within a sector's length of either end.
  __host__ __device__ void store_edges(Convert convert) const {
    const unsigned columns = plan_.columns.count();
    const unsigned runs_at_once = plan_.run_edges.into(copy_threads);
    const unsigned first_run = plan_.run_edges.into(thread_);
    if (first_run == runs_at_once) return;
    unsigned column = thread_ - (first_run * plan_.run_edges.value);
    if (column >= sector_elements) column += columns - plan_.run_edges.value;
    const unsigned place = load<std::uint16_t>(places_from(0) + (2 * column));
    ALLOCBENCH_NO_UNROLL
    for (unsigned run = first_run; run < plan_.runs.count(); run += runs_at_once) {
      const Start start = start_of(plan_.runs_at, run);
      const unsigned left_in_sector = sector_elements - ((column - start.head) % sector_elements);
      if (column < start.head ? starts_chain_ : ends_chain_ && column + left_in_sector > columns) {
        store(start.address + (column * unsigned{sizeof(To)}),
              convert(load<From>(at_place(start.place + place))));
      }
    }
  }

  const TilePlan& plan_;
  std::byte* shared_;
  unsigned thread_;
  std::byte* to_;
  const std::byte* from_;
  bool is_safe_;
  bool starts_chain_;
  bool ends_chain_;
};

}  // namespace allocbench::detail
