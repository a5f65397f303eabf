#include "values.hpp"

#include <algorithm>
#include <array>
#include <charconv>
#include <cstddef>
#include <string>

#include "fields.hpp"

namespace allocbench::trace_detail {
namespace {

constexpr std::size_t max_number_bytes = 48;
constexpr std::string_view decimal_digits = "0123456789";

std::optional<std::uint64_t> parse_digits(std::string_view text, int base) {
  if (text.empty() || text.size() > max_number_bytes) return std::nullopt;
  std::uint64_t value = 0;
  const auto [stop, error] = std::from_chars(text.data(), text.data() + text.size(), value, base);
  if (error != std::errc{} || stop != text.data() + text.size()) return std::nullopt;
  return value;
}

std::optional<std::uint64_t> parse_hex(std::string_view text) {
  if (!equals_ignoring_case(text.substr(0, 2), "0x")) return std::nullopt;
  return parse_digits(text.substr(2), 16);
}

/// Digits in groups of three. `decimal_mark` is the one that followed them, or '\0'.
std::optional<std::uint64_t> parse_grouped(std::string_view text, char decimal_mark,
                                           char delimiter) {
  const std::size_t head = text.find_first_not_of(decimal_digits);
  if (head == 0 || head > 3 || text.front() == '0') return std::nullopt;
  for (const std::string_view mark : {",", ".", " ", "'", "\xc2\xa0", "\xe2\x80\xaf"}) {
    std::string digits{text.substr(0, head)};
    std::string_view rest = text.substr(head);
    while (rest.size() >= mark.size() + 3 && rest.substr(0, mark.size()) == mark) {
      digits += rest.substr(mark.size(), 3);
      rest.remove_prefix(mark.size() + 3);
    }
    if (!rest.empty() || mark.front() == decimal_mark) continue;
    const bool one_mark = digits.size() == head + 3 && decimal_mark == '\0';
    if (one_mark && (mark == "." || (mark == "," && delimiter != ','))) return std::nullopt;
    return parse_digits(digits, 10);
  }
  return std::nullopt;
}

/// HH:MM:SS.uuuuuu or HH:MM:SS:uuuuuu, as RMM writes the time.
bool is_time(std::string_view text) {
  return text.size() == 15 && text[2] == ':' && text[5] == ':' &&
         text.find_first_not_of("0123456789:.") == std::string_view::npos;
}

struct Evidence {
  bool action = false;
  bool pointer = false;
  bool time = false;
  bool number = false;
};

Evidence gather_evidence(std::string_view line) {
  Evidence found;
  while (!line.empty()) {
    const std::size_t end = std::min(line.find_first_of(",;\t|\"'"), line.size());
    const std::string_view word = trim(line.substr(0, end));
    found.action |= parse_action(word).has_value();
    found.pointer |= parse_hex(word).has_value();
    found.time |= is_time(word);
    found.number |= parse_digits(word, 10).has_value();
    line.remove_prefix(std::min(end + 1, line.size()));
  }
  return found;
}

}  // namespace

std::optional<Action> parse_action(std::string_view text) {
  if (equals_ignoring_case(text, "allocate")) return Action::allocate;
  if (equals_ignoring_case(text, "free")) return Action::free;
  if (equals_ignoring_case(text, "allocate failure")) return Action::failure;
  return std::nullopt;
}

std::optional<std::uint64_t> parse_whole_number(std::string_view text, char delimiter) {
  if (const auto value = parse_digits(text, 10)) return value;
  if (text.size() > max_number_bytes) return std::nullopt;

  char decimal_mark = '\0';
  for (const std::string_view zeros : {".0", ".00", ",0", ",00"}) {
    if (text.size() > zeros.size() && text.substr(text.size() - zeros.size()) == zeros) {
      decimal_mark = zeros.front();
      text.remove_suffix(zeros.size());
      break;
    }
  }
  if (const auto value = parse_digits(text, 10)) return value;
  return parse_grouped(text, decimal_mark, delimiter);
}

std::optional<std::uint64_t> parse_handle(std::string_view text, char delimiter) {
  if (const auto value = parse_hex(text)) return value;
  if (equals_ignoring_case(text, "(nil)")) return 0;
  return parse_whole_number(text, delimiter);
}

bool is_spreadsheet_error(std::string_view text) {
  constexpr std::array errors = {"#DIV/0!", "#N/A",  "#NAME?", "#NULL!",
                                 "#NUM!",   "#REF!", "#VALUE!"};
  return std::find(errors.begin(), errors.end(), text) != errors.end();
}

bool is_unfinished_value(std::string_view text) {
  if (text.empty() || text.front() == '"') return true;
  const auto begins = [text](std::string_view whole) {
    return equals_ignoring_case(text, whole.substr(0, std::min(text.size(), whole.size() - 1)));
  };
  return equals_ignoring_case(text, "0x") || begins("(nil)") || begins("free") ||
         (begins("allocate failure") && !parse_action(text));
}

bool resembles_whole_row(std::string_view line) {
  const Evidence found = gather_evidence(line);
  return found.action && found.pointer;
}

bool resembles_part_of_row(std::string_view line) {
  const Evidence found = gather_evidence(line);
  const bool distinctive = found.action || found.pointer || found.time;
  return (distinctive && found.number) || (found.action && (found.pointer || found.time));
}

}  // namespace allocbench::trace_detail
