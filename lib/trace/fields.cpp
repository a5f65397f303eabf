#include "fields.hpp"

#include <algorithm>
#include <cstddef>

namespace allocbench::trace_detail {
namespace {

bool is_quote(char c) { return c == '"' || c == '\''; }

/// Where the field that starts at `begin` ends: at a delimiter outside quotes, or the line's end.
std::size_t field_end(std::string_view line, std::size_t begin, char delimiter) {
  std::size_t at = begin;
  while (at < line.size() && line[at] == ' ') ++at;
  // A doubled quote closes the text and opens it again.
  while (at < line.size() && line[at] == '"') {
    at = line.find('"', at + 1);
    if (at == std::string_view::npos) return line.size();
    ++at;
  }
  while (at < line.size() && line[at] != delimiter) ++at;
  return at;
}

}  // namespace

std::string_view trim(std::string_view text) {
  constexpr std::string_view no_break_space = "\xc2\xa0";
  while (!text.empty()) {
    if (text.front() == ' ' || text.front() == '\t') {
      text.remove_prefix(1);
    } else if (text.back() == ' ' || text.back() == '\t') {
      text.remove_suffix(1);
    } else if (text.substr(0, 2) == no_break_space) {
      text.remove_prefix(2);
    } else if (text.size() > 2 && text.substr(text.size() - 2) == no_break_space) {
      text.remove_suffix(2);
    } else {
      break;
    }
  }
  return text;
}

bool equals_ignoring_case(std::string_view text, std::string_view other) {
  const auto lower = [](char c) { return c >= 'A' && c <= 'Z' ? c - 'A' + 'a' : c; };
  return std::equal(text.begin(), text.end(), other.begin(), other.end(),
                    [lower](char a, char b) { return lower(a) == lower(b); });
}

void split_fields(std::string_view line, char delimiter, std::vector<std::string_view>& fields) {
  fields.clear();
  for (std::size_t begin = 0; begin <= line.size();) {
    const std::size_t end = field_end(line, begin, delimiter);
    std::string_view field = trim(line.substr(begin, end - begin));
    if (field.size() >= 2 && is_quote(field.front()) && field.back() == field.front()) {
      field = trim(field.substr(1, field.size() - 2));
    }
    fields.push_back(field);
    begin = end + 1;
  }
}

}  // namespace allocbench::trace_detail
