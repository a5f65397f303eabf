#pragma once

#include <allocbench/trace/trace.hpp>

#include "line_reader.hpp"

namespace allocbench::trace_detail {

/// Sorts the lines of a log into headers, rows and other text, and builds the trace of its rows.
/// Throws InputError.
Trace parse_log(LineReader& lines, const TraceLimits& limits);

}  // namespace allocbench::trace_detail
