#pragma once

#include <cstddef>
#include <cstdint>
#include <map>
#include <memory_resource>
#include <unordered_map>
#include <utility>
#include <vector>

#include <allocbench/trace/trace.hpp>

#include "log_entry.hpp"

namespace allocbench::trace_detail {

/// Adds rows to a trace as events: pairs frees with allocations, and numbers slots and streams.
class TraceBuilder {
 public:
  TraceBuilder(Trace& trace, const TraceLimits& limits) : trace_(trace), limits_(limits) {}

  /// Returns whether the row became an event. Throws InputError if it contradicts an earlier row
  /// or passes a limit.
  bool add(const LogEntry& entry);

  /// The size of the live block at `pointer`, or 0 if there is none.
  [[nodiscard]] std::uint64_t live_bytes_at(std::uint64_t pointer) const;

 private:
  struct LiveBlock {
    std::uint32_t event;  ///< The index of its allocation.
    std::uint32_t line;
  };
  /// Differs between loads, so that no file can hold pointers that always collide.
  struct SaltedHash {
    SaltedHash();
    std::size_t operator()(std::uint64_t pointer) const noexcept { return pointer ^ salt; }
    std::uint64_t salt;
  };

  bool is_empty(const LogEntry& entry);
  void add_allocation(const LogEntry& entry);
  bool add_free(const LogEntry& entry);
  void append(const LogEntry& entry, std::uint32_t slot);
  std::uint16_t stream_index(const LogEntry& entry);

  Trace& trace_;
  TraceLimits limits_;
  std::pmr::unsynchronized_pool_resource nodes_;  ///< Quicker and smaller than malloc.
  std::pmr::unordered_map<std::uint64_t, LiveBlock, SaltedHash> live_{&nodes_};  ///< By pointer.
  std::vector<std::uint32_t> free_slots_;
  std::map<std::pair<std::uint64_t, std::uint64_t>, std::uint16_t> streams_;  ///< Handle, thread.
  std::uint64_t live_bytes_ = 0;
  std::uint64_t total_bytes_ = 0;
  std::uint64_t live_empty_blocks_ = 0;  ///< Zero-size allocations with a pointer, not yet freed.
};

}  // namespace allocbench::trace_detail
