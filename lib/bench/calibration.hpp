#pragma once

#include <benchmark/benchmark.h>

#include <allocbench/timing/sampler.hpp>

#include "timing/result.hpp"

namespace allocbench::detail {

/// Follows the iteration counts that Google Benchmark asks of one row, and decides how much each is
/// worth sampling. It opens with one iteration, multiplies that by exactly ten while the time is
/// far below its minimum, takes one last step, and keeps that count for the repetitions.
class Calibration {
 public:
  using Count = benchmark::IterationCount;

  /// Any other opening count than one is the user's own.
  bool is_fixed(Count count) const noexcept { return last_ == 0 ? count != 1 : fixed_; }
  /// Whether `count` means that the last call was only a step on the way.
  bool grows_to(Count count) const noexcept { return last_ != 0 && count > last_; }
  bool is_tenfold(Count count) const noexcept { return !fixed_ && count == 10 * last_; }
  bool repeats(Count count) const noexcept { return count == last_; }
  bool has_grown() const noexcept { return !fixed_ && last_ > 1; }

  /// Whether the counts have passed any that the times which we reported could call for. Google
  /// Benchmark is then watching another clock.
  bool ignores_our_times(Count count, const Result& last) const noexcept {
    return grows_to(count) && count >= 1'000'000'000 &&
           static_cast<double>(count) * last.mean_ns > 100e9;
  }

  /// Whether `last` sampled for long enough to answer this step as well.
  bool is_answered_by(const Result& last, Count count) const noexcept {
    return is_tenfold(count) ||
           (grows_to(count) && last.wall_ns >= static_cast<double>(count) * last.mean_ns);
  }

  /// A tenfold step is hardly ever the last, so it gets few samples. Those steps are also all that
  /// a row without manual time ever takes, which is why it cannot run away.
  Request request(Count count, const Result& last) const {
    Request request;
    request.earlier_mean_ns = last.mean_ns;
    if (is_tenfold(count)) {
      request.items = count == 10 ? 10 : 1;
      request.samples = 5;
    } else {
      request.items = static_cast<std::size_t>(count);
      request.fixed = is_fixed(count);
    }
    return request;
  }

  /// A tenfold step reaches the minimum time if its few samples read higher than the last call's.
  bool may_end_by_accident(Count count, const Result& last, const Result& now) const noexcept {
    return is_tenfold(count) && now.mean_ns > 1.05 * last.mean_ns;
  }

  void answered(Count count) noexcept {
    fixed_ = is_fixed(count);
    last_ = count;
  }

 private:
  Count last_ = 0;
  bool fixed_ = false;
};

}  // namespace allocbench::detail
