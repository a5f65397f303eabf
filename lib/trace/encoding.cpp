#include "encoding.hpp"

#include <algorithm>
#include <initializer_list>

#include "converter.hpp"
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

}  // namespace

Encoding detect_encoding(std::string_view start) {
  refuse_other_formats(start);
  // Widest first: the byte-order mark of UTF-32LE begins with that of UTF-16LE.
  for (const Encoding wide :
       {Encoding{4, "UTF-32LE"}, {4, "UTF-32BE"}, {2, "UTF-16LE"}, {2, "UTF-16BE"}}) {
    const std::string_view unit = start.substr(0, wide.unit_bytes);
    // A wide ASCII character or mark has one of these bytes. Other files need no iconv module.
    if (unit.find_first_of(std::string_view{"\0\xff", 2}) == std::string_view::npos) continue;
    std::string first;
    decode(unit, wide, first);
    if (first == byte_order_mark || (first.size() == 1 && first.front() != '\0')) return wide;
  }
  return {};
}

void decode(std::string_view bytes, Encoding encoding, std::string& utf8) {
  constexpr std::string_view replacement = "\xef\xbf\xbd";
  Converter converter{"UTF-8", encoding.name};
  utf8.resize(2 * bytes.size());
  std::size_t used = converter.convert(bytes, utf8.data(), utf8.size());
  while (bytes.size() >= encoding.unit_bytes) {
    bytes.remove_prefix(encoding.unit_bytes);
    used += replacement.copy(&utf8[used], replacement.size());
    used += converter.convert(bytes, &utf8[used], utf8.size() - used);
  }
  utf8.resize(used);
}

}  // namespace allocbench::trace_detail
