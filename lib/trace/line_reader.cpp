#include "line_reader.hpp"

#include <algorithm>

#include "message.hpp"

namespace allocbench::trace_detail {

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
  unread_ = source_();
  if (bytes_read_ == 0) encoding_ = detect_encoding(unread_);
  bytes_read_ += unread_.size();
  if (bytes_read_ > limits_.file_bytes) throw InputError(too_long(limits_.file_bytes, "bytes"));
  if (encoding_.unit_bytes > 1) {
    decode(unread_, encoding_, decoded_);
    unread_ = decoded_;
  }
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
