#pragma once

#include <cstdint>
#include <stdexcept>
#include <string>
#include <string_view>
#include <vector>

namespace allocbench {

/// One allocation or free, with its pointer and stream handle already resolved to indices.
struct TraceEvent {
  std::uint64_t bytes;   ///< Never zero. A free carries the size of its allocation.
  std::uint32_t slot;    ///< Below Trace::slot_count. A free carries the slot of its allocation.
  std::uint16_t stream;  ///< Below Trace::stream_count. A free's may differ from its allocation's.
  bool is_allocation;
};
static_assert(sizeof(TraceEvent) == 16);

/// A recording of a program's allocations, ready to replay.
struct Trace {
  /// In file order, with at least one allocation. Blocks that the log never frees stay unfreed.
  std::vector<TraceEvent> events;
  /// The most blocks live at once. Slots are reused after a free, so an array of this many
  /// pointers is all the state that a replay needs.
  std::uint32_t slot_count = 0;
  /// Streams are numbered in order of first use. Handles 0 and 0x1 are one stream; 0x2, the
  /// per-thread default stream, is a different stream in each thread.
  std::uint32_t stream_count = 0;
  std::uint64_t allocations = 0;
  std::uint64_t peak_live_bytes = 0;

  std::uint64_t unmatched_frees = 0;     ///< Frees of pointers that were not live.
  std::uint64_t failure_rows = 0;        ///< `allocate failure` rows.
  std::uint64_t empty_rows = 0;          ///< Rows with a zero size or a null pointer.
  std::uint64_t ignored_lines = 0;       ///< Titles and log lines; not comments or blank rows.
  std::uint64_t first_ignored_line = 0;  ///< Counted from 1; 0 if there is none.
  bool last_line_cut = false;            ///< The last row was incomplete and is left out.
  /// The last row is kept, but it has no line end and a longer last value would fit the log too.
  bool last_line_doubtful = false;

  /// From the first event to the last. Zero unless every event has a time with a fraction of a
  /// second, and the times run forward.
  double recorded_seconds = 0;

  /// One line on what was left out or is in doubt; empty if nothing was.
  [[nodiscard]] std::string notice() const;
};

/// The log is unreadable, damaged, ambiguous or past a limit. The message is one printable line
/// that names the file, the line number where there is one, the cause and what to do.
class TraceError : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

/// Input past any of these is refused as soon as it is seen.
struct TraceLimits {
  std::uint64_t file_bytes = std::uint64_t{8} << 30;
  std::uint32_t line_bytes = 1U << 20;
  std::uint32_t lines = 200'000'000;
  std::uint32_t lines_before_header = 100'000;
  std::uint32_t events = 50'000'000;
  std::uint16_t streams = 4096;
  std::uint64_t allocation_bytes = std::uint64_t{1} << 56;
  /// Bounds the sum of all allocations, so that callers can round and add sizes freely.
  std::uint64_t total_bytes = std::uint64_t{1} << 62;
};

/// Reads an RMM allocation log from a regular file or a pipe, in one pass. Throws TraceError.
[[nodiscard]] Trace read_trace(const std::string& path, const TraceLimits& limits = {});

/// Like read_trace, for a file's bytes held in memory. `name` stands for the file in errors.
[[nodiscard]] Trace parse_trace(std::string_view text, const std::string& name,
                                const TraceLimits& limits = {});

}  // namespace allocbench
