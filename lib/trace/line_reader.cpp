#include "line_reader.hpp"

#include <algorithm>
#include <initializer_list>
#include <utility>

#include "message.hpp"

namespace allocbench::trace_detail {
namespace {

constexpr std::string_view byte_order_mark = "\xef\xbb\xbf";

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

/// iconv must be told which UTF a log is in. Its first character, a byte-order mark or ASCII, says
/// so by its zeros. Null stands for UTF-8.
const char* wide_encoding(std::string_view start) {
  using namespace std::string_view_literals;
  if (start.size() < 4) return nullptr;
  const bool little = start[1] == '\0' || starts_with_any(start, {"\xff\xfe"});
  if (starts_with_any(start, {"\0\0"sv})) return start[3] == '\0' ? nullptr : "UTF-32BE";
  if (little) return start.substr(2, 2) == "\0\0"sv ? "UTF-32LE" : "UTF-16LE";
  return starts_with_any(start, {"\0"sv, "\xfe\xff"}) ? "UTF-16BE" : nullptr;
}

}  // namespace

std::optional<Line> LineReader::next() {
  straddling_.clear();
  while (!unread_.empty() || refill()) {
    if (std::exchange(after_cr_, false) && unread_.front() == '\n') {
      unread_.remove_prefix(1);
      continue;
    }
    const auto end =
        std::find_if(unread_.begin(), unread_.end(), [](char c) { return c == '\n' || c == '\r'; });
    const auto text = unread_.substr(0, static_cast<std::size_t>(end - unread_.begin()));
    check_length(straddling_.size() + text.size());
    if (end == unread_.end()) {
      straddling_ += std::exchange(unread_, {});
      continue;
    }
    after_cr_ = *end == '\r';
    unread_.remove_prefix(text.size() + 1);
    if (straddling_.empty()) return make_line(text, true);
    return make_line(straddling_.append(text), true);
  }
  if (straddling_.empty()) return std::nullopt;
  return make_line(straddling_, false);
}

bool LineReader::refill() {
  input_.read(chunk_.data(), static_cast<std::streamsize>(chunk_.size()));
  unread_ = {chunk_.data(), static_cast<std::size_t>(input_.gcount())};
  if (bytes_read_ == 0) {
    refuse_other_formats(unread_);
    if (const char* encoding = wide_encoding(unread_)) decoder_.emplace(encoding);
  }
  bytes_read_ += unread_.size();
  if (bytes_read_ > limits_.file_bytes) throw InputError(too_long(limits_.file_bytes, "bytes"));
  if (decoder_) unread_ = decoder_->decode(unread_);
  return !unread_.empty();
}

void LineReader::check_length(std::size_t bytes) const {
  if (bytes <= limits_.line_bytes) return;
  throw InputError(std::uint64_t{lines_read_} + 1,
                   "the line is past the limit of " + std::to_string(limits_.line_bytes) +
                       " bytes; check that the file is a CSV log with one event on each line");
}

Line LineReader::make_line(std::string_view text, bool terminated) {
  if (lines_read_ == limits_.lines) throw InputError(too_long(limits_.lines, "lines"));
  // Files joined with cat have a byte-order mark on later lines as well.
  while (text.substr(0, byte_order_mark.size()) == byte_order_mark) {
    text.remove_prefix(byte_order_mark.size());
  }
  return {text, ++lines_read_, terminated};
}

}  // namespace allocbench::trace_detail
