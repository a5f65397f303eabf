#include "message.hpp"

namespace allocbench::trace_detail {
namespace {

/// The length of the printable UTF-8 character that starts `text`, or 0 if none does.
std::size_t printable_length(std::string_view text) {
  const auto lead = static_cast<unsigned char>(text.front());
  if (lead >= 0x20 && lead < 0x7f) return 1;
  if (lead < 0xc2 || lead > 0xf4) return 0;

  const std::size_t length = lead < 0xe0 ? 2 : (lead < 0xf0 ? 3 : 4);
  if (text.size() < length) return 0;
  unsigned code = lead & (0x7fU >> length);
  for (const char c : text.substr(1, length - 1)) {
    const auto byte = static_cast<unsigned char>(c);
    if ((byte & 0xc0U) != 0x80) return 0;
    code = (code << 6U) | (byte & 0x3fU);
  }
  const unsigned lowest = length == 2 ? 0xa0 : (length == 3 ? 0x800 : 0x10000);
  const bool surrogate = code >= 0xd800 && code <= 0xdfff;
  // Line separators and direction overrides would rearrange the message around them.
  const bool layout = (code >= 0x2028 && code <= 0x202e) || (code >= 0x2066 && code <= 0x2069);
  return code >= lowest && code <= 0x10ffff && !surrogate && !layout ? length : 0;
}

}  // namespace

std::string printable(std::string_view text, std::size_t max_bytes) {
  constexpr std::string_view digits = "0123456789abcdef";
  std::string result;
  while (!text.empty() && result.size() < max_bytes) {
    if (const std::size_t length = printable_length(text); length != 0) {
      result += text.substr(0, length);
      text.remove_prefix(length);
    } else {
      const auto byte = static_cast<unsigned char>(text.front());
      result += {'\\', 'x', digits[byte / 16U], digits[byte % 16U]};
      text.remove_prefix(1);
    }
  }
  return text.empty() ? result : result + "...";
}

}  // namespace allocbench::trace_detail
