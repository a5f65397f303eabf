#pragma once

#include <cstdint>
#include <optional>
#include <string_view>

namespace allocbench::trace_detail {

enum class Action { allocate, free, failure };

std::optional<Action> parse_action(std::string_view text);

/// A decimal number below 2^64, also as spreadsheets spell one without loss: 1024.0, 1,048,576.
/// Refuses what has lost digits (1.23E+10) or has two readings (1.024). The file's `delimiter`
/// decides whether a lone comma can be a decimal mark.
std::optional<std::uint64_t> parse_whole_number(std::string_view text, char delimiter);

/// A pointer or a stream handle: hexadecimal after 0x, `(nil)`, or a whole number.
std::optional<std::uint64_t> parse_handle(std::string_view text, char delimiter);

/// `#N/A`, `#VALUE!` and the like, which would make a row that starts with one look like a comment.
bool is_spreadsheet_error(std::string_view text);

/// Whether `text` is what a cut can leave of a value, and no value itself: nothing, `0x`, `alloc`.
bool is_unfinished_value(std::string_view text);

/// Whether the line holds an action and a pointer, whatever its delimiter and column order.
bool resembles_whole_row(std::string_view line);

/// Whether the line holds values that only a row would, so that to skip it might lose an event.
bool resembles_part_of_row(std::string_view line);

}  // namespace allocbench::trace_detail
