#pragma once

#include <string>

// Figures for people: three significant digits, and a unit.

namespace allocbench::detail {

std::string three_digits(double value);
/// "31.9 ns", "6.36 µs", "148 ms".
std::string time_text(double nanoseconds);
/// "53.6 GB/s", in powers of 1,000.
std::string rate_text(double bytes_per_second);
/// "4.00 MiB".
std::string bytes_text(double bytes);
/// "0.3%", "12%".
std::string percent_text(double share);

}  // namespace allocbench::detail
