#pragma once

#include <cstddef>
#include <cstdint>
#include <stdexcept>
#include <string>
#include <string_view>

namespace allocbench::trace_detail {

/// A TraceError that does not have its file name yet.
class InputError : public std::runtime_error {
 public:
  explicit InputError(const std::string& problem) : std::runtime_error(problem) {}
  InputError(std::uint64_t line, const std::string& problem)
      : std::runtime_error("line " + std::to_string(line) + ": " + problem) {}
};

/// `text` cut after about `max_bytes`, with control characters and invalid UTF-8 as \xNN.
std::string printable(std::string_view text, std::size_t max_bytes);

/// A value from the file, made fit to stand in a message.
inline std::string quote(std::string_view text) { return "'" + printable(text, 80) + "'"; }

/// The message for a log that has more than `limit` of `unit`.
inline std::string too_long(std::uint64_t limit, const std::string& unit) {
  return "the log is past the limit of " + std::to_string(limit) + " " + unit +
         "; record a shorter run, or keep only the start of the log (head -n)";
}

}  // namespace allocbench::trace_detail
