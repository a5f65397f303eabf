#include "message.hpp"

#include <cwchar>
#include <locale>

namespace allocbench::trace_detail {
namespace {

/// The length of the printable UTF-8 character that starts `text`, or 0 if none does.
std::size_t printable_length(std::string_view text) {
  using Utf8 = std::codecvt<char32_t, char, std::mbstate_t>;
  std::mbstate_t state{};
  const char* after = nullptr;
  char32_t code = 0;
  char32_t* unused = nullptr;
  std::use_facet<Utf8>(std::locale::classic())
      .in(state, text.data(), text.data() + text.size(), after, &code, &code + 1, unused);
  const bool control = code < 0x20 || (code >= 0x7f && code < 0xa0);
  // Line separators and direction overrides would rearrange the message around them.
  const bool layout = (code >= 0x2028 && code <= 0x202e) || (code >= 0x2066 && code <= 0x2069);
  const bool surrogate = code >= 0xd800 && code <= 0xdfff;
  return control || layout || surrogate ? 0 : static_cast<std::size_t>(after - text.data());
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
