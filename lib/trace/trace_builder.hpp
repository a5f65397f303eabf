#pragma once

#include <cstdint>
#include <map>
#include <utility>
#include <vector>

#include <allocbench/trace/trace.hpp>

#include "live_blocks.hpp"
#include "row.hpp"

namespace allocbench::trace_detail {

/// Adds rows to a trace as events: pairs frees with allocations, and numbers slots and streams.
class TraceBuilder {
 public:
  TraceBuilder(Trace& trace, const TraceLimits& limits) : trace_(trace), limits_(limits) {}

  /// Returns whether the row became an event. Throws InputError if it contradicts an earlier row
  /// or passes a limit.
  bool add(const Row& row);

  /// The size of the live block at `pointer`, or 0 if there is none.
  [[nodiscard]] std::uint64_t live_bytes_at(std::uint64_t pointer) const;

 private:
  bool is_empty(const Row& row);
  void add_allocation(const Row& row);
  bool add_free(const Row& row);
  void append(const Row& row, std::uint32_t slot);
  std::uint16_t stream_index(const Row& row);

  Trace& trace_;
  TraceLimits limits_;
  LiveBlocks live_;
  std::vector<std::uint32_t> free_slots_;
  std::map<std::pair<std::uint64_t, std::uint64_t>, std::uint16_t> streams_;  ///< Handle, thread.
  std::uint64_t live_bytes_ = 0;
  std::uint64_t total_bytes_ = 0;
  std::uint64_t live_empty_blocks_ = 0;  ///< Zero-size allocations with a pointer, not yet freed.
};

}  // namespace allocbench::trace_detail
