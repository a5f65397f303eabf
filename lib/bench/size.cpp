#include <algorithm>
#include <cstdint>
#include <stdexcept>

#include <allocbench/bench/size.hpp>

#include "text/text.hpp"

namespace allocbench {
namespace {

__extension__ using Wide = unsigned __int128;

[[noreturn]] void refuse(std::string_view text, const std::string& cause) {
  throw std::invalid_argument(detail::in_quotes(text) + " is not a size: " + cause +
                              "; write sizes such as 4096, 4KiB, 1MB, 1.5GiB or 500000x1000");
}

/// A decimal number, exactly: `digits / scale`.
struct Number {
  Wide digits = 0;
  Wide scale = 1;
};

/// Removes a number from the front of `rest`.
Number take_number(std::string_view& rest, std::string_view whole) {
  const std::string_view text = rest.substr(0, rest.find_first_not_of("0123456789."));
  if (text.find_first_not_of('.') == std::string_view::npos)
    refuse(whole, "expected a positive number");
  if (std::count(text.begin(), text.end(), '.') > 1) refuse(whole, "more than one decimal point");
  if (text.size() > 20) refuse(whole, "too many digits");
  // What is left of "1,024" once the list is split.
  if (text.size() > 1 && text[0] == '0' && text[1] != '.')
    refuse(whole, "it starts with a zero (commas separate sizes, not thousands)");
  Number number;
  bool fraction = false;
  for (const char c : text) {
    if (c == '.') {
      fraction = true;
      continue;
    }
    number.digits = (number.digits * 10) + static_cast<unsigned>(c - '0');
    if (fraction) number.scale *= 10;
  }
  rest = detail::trimmed(rest.substr(text.size()));
  return number;
}

std::size_t whole_amount(Number number, Wide unit, std::string_view whole) {
  const Wide scaled = number.digits * unit;
  if (scaled == 0) refuse(whole, "it is zero");
  if (scaled % number.scale != 0) refuse(whole, "it is not a whole number of bytes or elements");
  if (scaled / number.scale > Size::max_amount) refuse(whole, "it is past the limit of 2^50");
  return static_cast<std::size_t>(scaled / number.scale);
}

Wide unit_bytes(std::string_view unit, std::string_view whole) {
  if (unit.empty() || unit == "b" || unit == "byte" || unit == "bytes") return 1;
  const std::size_t power = std::string_view{"kmgt"}.find(unit.front());
  const std::string_view suffix = unit.substr(1);
  if (power == std::string_view::npos ||
      !(suffix.empty() || suffix == "i" || suffix == "ib" || suffix == "b")) {
    refuse(whole, "unknown unit " + detail::in_quotes(unit));
  }
  Wide bytes = 1;
  for (std::size_t i = 0; i <= power; ++i) bytes *= suffix == "b" ? 1000 : 1024;
  return bytes;
}

bool take_times_sign(std::string_view& rest) {
  for (const std::string_view sign : {"x", "*", "\xC3\x97"}) {
    if (rest.substr(0, sign.size()) != sign) continue;
    rest = detail::trimmed(rest.substr(sign.size()));
    return true;
  }
  return false;
}

}  // namespace

Size Size::parse(std::string_view text) {
  const std::string lower = detail::lowered(detail::trimmed(text));
  std::string_view rest = lower;
  const Number first = take_number(rest, text);
  Size size;
  if (!take_times_sign(rest)) {
    if (rest.empty() && first.scale != 1) refuse(text, "a fraction needs a unit");
    size.bytes_ = whole_amount(first, unit_bytes(rest, text), text);
    return size;
  }
  std::vector<std::int64_t> extents;
  Wide elements = 1;
  for (Number extent = first;; extent = take_number(rest, text)) {
    if (extent.scale != 1) refuse(text, "a shape's extents are whole numbers");
    extents.push_back(static_cast<std::int64_t>(whole_amount(extent, 1, text)));
    elements = whole_amount({elements, 1}, extent.digits, text);
    if (extents.size() > 1 && !take_times_sign(rest)) break;
  }
  if (!rest.empty()) refuse(text, "a shape counts elements, and takes no unit");
  if (extents.size() > Shape::max_rank) refuse(text, "a shape has at most 8 extents");
  size.shape_ = Shape{extents};
  return size;
}

std::vector<Size> Size::parse_list(std::string_view text) {
  if (static_cast<std::size_t>(std::count(text.begin(), text.end(), ',')) >= max_list) {
    throw std::invalid_argument("more than " + std::to_string(max_list) + " sizes");
  }
  std::vector<Size> sizes;
  do {
    const std::size_t comma = std::min(text.find(','), text.size());
    const Size size = parse(text.substr(0, comma));
    const auto same = [&](const Size& other) { return other.name() == size.name(); };
    if (std::none_of(sizes.begin(), sizes.end(), same)) sizes.push_back(size);
    text = detail::trimmed(text.substr(std::min(comma + 1, text.size())));
  } while (!text.empty());
  return sizes;
}

std::string Size::name() const {
  if (shape_) return shape_->name();
  std::size_t best_amount = bytes_;
  std::string best_unit = "B";
  for (const std::size_t base : {1024, 1000}) {
    std::size_t amount = bytes_;
    for (const char prefix : {'K', 'M', 'G', 'T'}) {
      if (amount == 0 || amount % base != 0) break;
      amount /= base;
      if (amount >= best_amount) continue;
      best_amount = amount;
      best_unit = prefix + std::string{base == 1024 ? "iB" : "B"};
    }
  }
  return std::to_string(best_amount) + best_unit;
}

std::size_t Size::bytes(std::size_t element_bytes) const {
  return shape_ ? shape_->bytes(element_bytes) : bytes_;
}

}  // namespace allocbench
