#include <cerrno>
#include <filesystem>
#include <fstream>
#include <new>
#include <sstream>
#include <system_error>

#include <allocbench/trace/trace.hpp>

#include "line_reader.hpp"
#include "log_parser.hpp"
#include "message.hpp"

namespace allocbench {
namespace {

using trace_detail::InputError;

[[noreturn]] void refuse(const std::string& name, const std::string& problem) {
  throw TraceError(trace_detail::printable(name, 512) + ": " + problem);
}

[[noreturn]] void refuse_unreadable(const std::string& path, int error) {
  refuse(path, "cannot read the trace: " + std::generic_category().message(error) +
                   "; give the path of a readable log file");
}

Trace load(std::istream& input, const std::string& name, const TraceLimits& limits) {
  try {
    input.exceptions(std::ios::badbit);
    trace_detail::LineReader lines{input, limits};
    return trace_detail::parse_log(lines, limits);
  } catch (const InputError& error) {
    refuse(name, error.what());
  } catch (const std::ios::failure&) {
    refuse_unreadable(name, errno);
  } catch (const std::bad_alloc&) {
    refuse(name, "not enough memory for the trace; keep only the start of the log (head -n)");
  }
}

}  // namespace

std::string Trace::notice() const {
  std::string text;
  const auto add = [&text](const std::string& item) {
    text += (text.empty() ? "left out " : ", ") + item;
  };
  const auto count = [&add](std::uint64_t n, const char* one, const char* many) {
    if (n != 0) add(std::to_string(n) + " " + (n == 1 ? one : many));
  };
  count(unmatched_frees, "unmatched free", "unmatched frees");
  count(failure_rows, "allocation failure", "allocation failures");
  count(empty_rows, "zero-size or null row", "zero-size or null rows");
  count(ignored_lines, "line of other text", "lines of other text");
  if (ignored_lines != 0) {
    text += (ignored_lines == 1 ? " (line " : " (from line ") + std::to_string(first_ignored_line);
    text += ")";
  }
  if (last_line_cut) add("a last line cut short");
  if (last_line_doubtful) {
    if (!text.empty()) text += "; ";
    text += "the last row has no line end, and its last value was taken as complete";
  }
  return text;
}

Trace read_trace(const std::string& path, const TraceLimits& limits) {
  std::ifstream file{path, std::ios::binary};
  if (!file) refuse_unreadable(path, errno);

  std::error_code no_size;  // A pipe has none; its bytes are counted as they come.
  const auto size = std::filesystem::file_size(path, no_size);
  if (!no_size && size > limits.file_bytes) {
    refuse(path, trace_detail::too_long(limits.file_bytes, "bytes"));
  }
  return load(file, path, limits);
}

Trace parse_trace(std::string_view text, const std::string& name, const TraceLimits& limits) {
  std::istringstream input{std::string{text}};
  return load(input, name, limits);
}

}  // namespace allocbench
