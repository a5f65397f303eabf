#pragma once

#include <cstddef>
#include <cstdint>
#include <istream>
#include <optional>
#include <string>
#include <string_view>

#include <allocbench/trace/trace.hpp>

#include "decoder.hpp"

namespace allocbench::trace_detail {

struct Line {
  std::string_view text;  ///< Without a line end or a byte-order mark.
  std::uint32_t number;   ///< Counted from 1.
  bool terminated;        ///< False for a last line that has no line end.
};

/// Turns bytes into lines of UTF-8 that end in LF, CRLF or CR, holding one chunk at a time.
class LineReader {
 public:
  LineReader(std::istream& input, const TraceLimits& limits) : input_(input), limits_(limits) {}

  /// The next line, valid until the next call. Throws InputError.
  std::optional<Line> next();

 private:
  bool refill();
  void check_length(std::size_t bytes) const;
  Line make_line(std::string_view text, bool terminated);

  std::istream& input_;
  TraceLimits limits_;
  std::string chunk_ = std::string(std::size_t{64} << 10, '\0');
  std::optional<Decoder> decoder_;  ///< None for UTF-8.
  std::string_view unread_;
  std::string straddling_;  ///< The part of the current line that earlier chunks held.
  std::uint64_t bytes_read_ = 0;
  std::uint32_t lines_read_ = 0;
  bool after_cr_ = false;
};

}  // namespace allocbench::trace_detail
