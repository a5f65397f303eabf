#include "message.hpp"

#include "converter.hpp"

namespace allocbench::trace_detail {
namespace {

/// The length of the printable UTF-8 character that starts `text`, or 0 if none does.
std::size_t printable_length(std::string_view text, Converter& decoder) {
  std::string_view rest = text.substr(0, 4);
  const std::size_t offered = rest.size();
  wchar_t code = 0;
  decoder.convert(rest, reinterpret_cast<char*>(&code), sizeof code);
  const bool control = code < 0x20 || (code >= 0x7f && code < 0xa0);
  // Line separators and direction overrides would rearrange the message around them.
  const bool layout = (code >= 0x2028 && code <= 0x202e) || (code >= 0x2066 && code <= 0x2069);
  return control || layout || code > 0x10ffff ? 0 : offered - rest.size();
}

}  // namespace

std::string printable(std::string_view text, std::size_t max_bytes) {
  constexpr std::string_view digits = "0123456789abcdef";
  Converter decoder{"WCHAR_T", "UTF-8"};
  std::string result;
  while (!text.empty() && result.size() < max_bytes) {
    if (const std::size_t length = printable_length(text, decoder); length != 0) {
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
