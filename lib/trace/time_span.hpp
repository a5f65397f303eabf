#pragma once

#include <algorithm>
#include <cstdint>
#include <optional>
#include <string_view>
#include <utility>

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
    std::uint64_t seconds = 0;
    std::uint64_t part = 0;
    std::uint64_t scale = 1;
    int marks = 0;
    for (const char c : text) {
      if (c >= '0' && c <= '9' && scale < (marks < 3 ? 100 : 1'000'000'000)) {
        part = (part * 10) + static_cast<unsigned>(c - '0');
        scale *= 10;
      } else if (scale > 1 && marks < 3 && (c == ':' || (marks == 2 && (c == '.' || c == ',')))) {
        seconds = (seconds * 60) + std::exchange(part, 0);
        scale = 1;
        ++marks;
      } else {
        return std::nullopt;
      }
    }
    if (marks < 3 || scale < 1000) return std::nullopt;
    return static_cast<double>(seconds) + (static_cast<double>(part) / static_cast<double>(scale));
  }

  bool usable_ = true;
  std::optional<double> first_;
  double latest_ = 0;
  double midnights_ = 0;
};

}  // namespace allocbench::trace_detail
