#pragma once

#include <algorithm>
#include <charconv>
#include <cstdint>
#include <optional>
#include <string_view>

namespace allocbench::trace_detail {

/// How long a recording took, from the time of day of each of its events.
class TimeSpan {
 public:
  void add(std::string_view text) {
    if (!usable_) return;
    const std::optional<double> time = time_of_day(text);
    usable_ = time.has_value();
    if (!time) return;
    if (!first_) first_ = latest_ = *time;
    if (*time + midnights_ < latest_ - (day / 2)) midnights_ += day;
    // Threads log a little out of order, also across midnight. More is a clock that was set.
    const double now = *time + midnights_ - (*time + midnights_ > latest_ + day - 1 ? day : 0);
    usable_ = now > latest_ - 1;
    latest_ = std::max(latest_, now);
  }

  /// Zero if the times cannot tell.
  [[nodiscard]] double seconds() const { return usable_ && first_ ? latest_ - *first_ : 0; }

 private:
  static constexpr double day = 24 * 60 * 60;

  /// 05:33:17.007076, where RMM has also written a colon before the fraction. What a spreadsheet
  /// leaves of it, such as 33:17.0, gives nothing.
  static std::optional<double> time_of_day(std::string_view text) {
    const char* at = text.data();
    const char* end = at + text.size();
    double seconds = 0;
    for (const std::string_view follows : {":", ":", ".:,"}) {
      unsigned part = 0;
      const char* next = std::from_chars(at, end, part).ptr;
      if (next == at || next - at > 2 || next == end || follows.find(*next) == follows.npos)
        return std::nullopt;
      seconds = (seconds * 60) + part;
      at = next + 1;
    }
    std::uint32_t fraction = 0;
    if (end - at < 3 || end - at > 9 || std::from_chars(at, end, fraction).ptr != end)
      return std::nullopt;
    double scale = 1;
    for (; at != end; ++at) scale *= 10;
    return seconds + (fraction / scale);
  }

  bool usable_ = true;
  std::optional<double> first_;
  double latest_ = 0;
  double midnights_ = 0;
};

}  // namespace allocbench::trace_detail
