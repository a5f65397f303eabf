#pragma once

#include <cstdint>
#include <map>
#include <string>
#include <string_view>
#include <vector>

#include "header.hpp"
#include "log_entry.hpp"

// Editors drop a file's last line end, and a killed program stops anywhere, even inside a number.
// These tell the two apart, for a row that has as many fields as the header but no line end.

namespace allocbench::trace_detail {

/// Each stream handle of the log so far, as it was first written.
using StreamSpellings = std::map<std::uint64_t, std::string>;

enum class Ending { whole, doubtful, cut };

/// Whether the row needs its last field, and that holds only the start of a value.
bool lacks_last_value(const std::vector<std::string_view>& fields, const Header& header);

/// Whether the valid `last_field` may be the start of a longer value. `live_bytes` is the size of
/// the block that is live at the row's pointer, or 0.
Ending judge_ending(const LogEntry& entry, std::string_view last_field, const Header& header,
                    const StreamSpellings& streams, std::uint64_t live_bytes);

}  // namespace allocbench::trace_detail
