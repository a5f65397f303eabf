#include "encoding.hpp"

#include <algorithm>
#include <cstdint>
#include <initializer_list>

#include "message.hpp"

namespace allocbench::trace_detail {
namespace {

bool starts_with_any(std::string_view text, std::initializer_list<std::string_view> prefixes) {
  return std::any_of(prefixes.begin(), prefixes.end(), [text](std::string_view prefix) {
    return text.substr(0, prefix.size()) == prefix;
  });
}

void refuse_other_formats(std::string_view start) {
  const std::string convert = "`allocbench convert FILE -o TRACE.csv`";
  if (starts_with_any(start, {"\x80\x02", "\x80\x03", "\x80\x04", "\x80\x05", "(dp0\n"})) {
    throw InputError("this is a pickle, not an allocation log; for a PyTorch snapshot, run " +
                     convert);
  }
  if (starts_with_any(start, {"\x1f\x8b"})) {
    throw InputError(
        "this is a gzip file; unpack a log first (gunzip), or for a PyTorch snapshot, run " +
        convert);
  }
  if (starts_with_any(start, {"PK\x03\x04", "\xd0\xcf\x11\xe0"})) {
    throw InputError("this is a zip archive or a workbook; unpack it, or save the sheet as CSV");
  }
  if (starts_with_any(start, {"\x28\xb5\x2f\xfd", "\xfd\x37zXZ", "BZh9"})) {
    throw InputError("this is a compressed file (zstd, xz or bzip2); unpack it first");
  }
}

std::uint32_t unit_at(std::string_view bytes, std::size_t offset, Encoding encoding) {
  std::uint32_t unit = 0;
  for (std::size_t i = 0; i < encoding.unit_bytes; ++i) {
    const std::size_t next = encoding.big_endian ? i : encoding.unit_bytes - 1 - i;
    unit = (unit << 8U) | static_cast<unsigned char>(bytes[offset + next]);
  }
  return unit;
}

}  // namespace

Encoding detect_encoding(std::string_view start) {
  refuse_other_formats(start);
  // Widest first: the byte-order mark of UTF-32LE begins with that of UTF-16LE.
  for (const Encoding wide : {Encoding{4, false}, {4, true}, {2, false}, {2, true}}) {
    if (start.size() < wide.unit_bytes) continue;
    const std::uint32_t first = unit_at(start, 0, wide);
    if (first == 0xfeff || (first != 0 && first < 0x80)) return wide;
  }
  return {};
}

void decode(std::string_view bytes, Encoding encoding, std::string& utf8) {
  utf8.clear();
  const auto put = [&utf8](std::uint32_t byte) { utf8.push_back(static_cast<char>(byte)); };
  for (std::size_t at = 0; at + encoding.unit_bytes <= bytes.size(); at += encoding.unit_bytes) {
    std::uint32_t code = unit_at(bytes, at, encoding);
    if (code < 0x80) {
      put(code);
      continue;
    }
    if (code > 0xffff || (code >= 0xd800 && code <= 0xdfff)) code = 0xfffd;
    if (code < 0x800) {
      put(0xc0U | (code >> 6U));
    } else {
      put(0xe0U | (code >> 12U));
      put(0x80U | ((code >> 6U) & 0x3fU));
    }
    put(0x80U | (code & 0x3fU));
  }
}

}  // namespace allocbench::trace_detail
