#pragma once

#include <algorithm>
#include <atomic>
#include <charconv>
#include <climits>
#include <cstdlib>
#include <stdexcept>
#include <string>
#include <string_view>

#include <allocbench/system/limits.hpp>
#include <allocbench/system/per_process.hpp>

namespace allocbench {
namespace detail {

inline std::atomic<unsigned> copy_thread_limit{0};  // Zero: none was set.
/// The process in which the library's own copying threads have started.
inline std::atomic<long> copy_threads_started_in{0};

inline unsigned copy_thread_limit_from_environment() {
  const char* setting = std::getenv("ALLOCBENCH_COPY_THREADS");
  const std::string_view text = setting != nullptr ? setting : "";
  if (text.empty()) return UINT_MAX;
  unsigned limit = 0;
  const char* end = text.data() + text.size();
  if (std::from_chars(text.data(), end, limit).ptr == end && limit != 0) return limit;
  throw std::invalid_argument("ALLOCBENCH_COPY_THREADS must be a whole number from 1, not '" +
                              std::string{text} + "'");
}

/// The CPUs that this process may use, within the user's limit.
inline unsigned allowed_copy_threads() {
  const unsigned limit = copy_thread_limit;
  return std::min(usable_cpus(), limit != 0 ? limit : copy_thread_limit_from_environment());
}

}  // namespace detail

/// The most threads that work on one copy or fill, the caller among them. With 1, none is started.
/// It overrides ALLOCBENCH_COPY_THREADS. Call it before this process's first copy or fill of 1 MiB
/// or more: later it throws std::logic_error.
inline void limit_copy_threads(unsigned threads) {
  if (threads == 0) throw std::invalid_argument("limit_copy_threads takes a number from 1");
  if (detail::copy_threads_started_in == detail::process_id()) {
    throw std::logic_error(
        "limit_copy_threads: the threads have started; call it before the first large copy or "
        "fill, or set ALLOCBENCH_COPY_THREADS");
  }
  detail::copy_thread_limit = threads;
}

}  // namespace allocbench
