#pragma once

#include <chrono>

namespace allocbench::detail {

// In nanoseconds, as every time here is.
inline constexpr double microsecond = 1e3;
inline constexpr double millisecond = 1e6;

class Stopwatch {
 public:
  double nanoseconds() const {
    return std::chrono::duration<double, std::nano>(std::chrono::steady_clock::now() - start_)
        .count();
  }

 private:
  std::chrono::steady_clock::time_point start_ = std::chrono::steady_clock::now();
};

}  // namespace allocbench::detail
