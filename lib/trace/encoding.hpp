#pragma once

#include <cstddef>
#include <string>
#include <string_view>

namespace allocbench::trace_detail {

inline constexpr std::string_view byte_order_mark = "\xef\xbb\xbf";

struct Encoding {
  std::size_t unit_bytes = 1;  ///< 1 for UTF-8 and other supersets of ASCII, 2 or 4 for UTF-16/32.
  const char* name = "UTF-8";
};

/// Tells the encoding from a file's first bytes. Throws InputError for a pickle or an archive.
Encoding detect_encoding(std::string_view start);

/// Replaces `utf8` with the UTF-16 or UTF-32 `bytes`, less any incomplete unit at their end.
/// A unit that is invalid, or half of a pair, becomes U+FFFD.
void decode(std::string_view bytes, Encoding encoding, std::string& utf8);

}  // namespace allocbench::trace_detail
