#pragma once

#include <cstdint>
#include <string_view>
#include <vector>

#include "header.hpp"
#include "values.hpp"

namespace allocbench::trace_detail {

inline constexpr std::uint64_t legacy_default_stream = 0x1;
inline constexpr std::uint64_t per_thread_default_stream = 0x2;

/// The values of one row of the log.
struct LogEntry {
  std::uint32_t line;
  Action action;
  std::uint64_t pointer;
  std::uint64_t bytes;
  std::uint64_t stream;
  std::uint64_t thread;  ///< 0 unless the stream is the per-thread default stream.
};

/// `fields` must be at least as many as the header's. Throws InputError for an unreadable value.
LogEntry parse_entry(const std::vector<std::string_view>& fields, const Header& header,
                     std::uint32_t line);

}  // namespace allocbench::trace_detail
