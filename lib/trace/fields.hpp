#pragma once

#include <string_view>
#include <vector>

namespace allocbench::trace_detail {

inline constexpr std::string_view delimiters = ",;\t|";

/// `text` without the spaces, tabs and no-break spaces around it.
std::string_view trim(std::string_view text);

/// Compares ASCII letters without regard to case.
bool equals_ignoring_case(std::string_view text, std::string_view other);

/// Replaces `fields` with those of `line`, trimmed and without their quotes. A field with
/// misplaced or unclosed quotes keeps them, and so never passes for a value.
void split_fields(std::string_view line, char delimiter, std::vector<std::string_view>& fields);

}  // namespace allocbench::trace_detail
