#pragma once

#include <cstddef>
#include <string>
#include <string_view>

namespace allocbench::trace_detail {

struct Encoding {
  std::size_t unit_bytes = 1;  ///< 1 for UTF-8 and other supersets of ASCII, 2 or 4 for UTF-16/32.
  bool big_endian = false;
};

/// Tells the encoding from a file's first bytes. Throws InputError for a pickle or an archive.
Encoding detect_encoding(std::string_view start);

/// Replaces `utf8` with the UTF-16 or UTF-32 `bytes`, less any incomplete unit at their end.
/// Characters past U+FFFF, which no row needs, become U+FFFD.
void decode(std::string_view bytes, Encoding encoding, std::string& utf8);

}  // namespace allocbench::trace_detail
