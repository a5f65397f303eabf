#pragma once

#include <algorithm>
#include <array>
#include <chrono>
#include <cstddef>
#include <mutex>

namespace allocbench::detail {

using Seconds = std::chrono::duration<double>;

/// Whether threads beat the stock copy here and now, for one kind and size of copy.
///
/// The score is the time that threads have saved. A copy on them adds what it saved against the
/// stock copy's measured rate, or takes away what it lost. Threads are left out while the score is
/// too low. Each stock copy then raises it a little, so that they are tried again now and then.
class RouteScore {
 public:
  bool favours_threads() const noexcept { return saved_ >= -tolerated_loss; }

  /// Whether the stock copy should be timed again. Its first time may include CUDA's start-up.
  bool wants_sample() const noexcept { return rates_[0] == 0 || until_sample_ <= 0; }

  /// How many of `bytes` to give the threads before judging them again. It grows with their score,
  /// so that a long copy cannot lose much.
  std::size_t next_part(std::size_t bytes) const noexcept {
    constexpr double least = 16 << 20;
    const double covered = std::max(least, 2 * saved_ * std::max(rates_[0], rates_[1]));
    const bool all = rates_[1] == 0 || static_cast<double>(bytes) < 2 * covered;
    return all ? bytes
               : static_cast<std::size_t>(covered / least) * static_cast<std::size_t>(least);
  }

  /// A stock copy that had no earlier work to wait for.
  void note_sample(std::size_t bytes, Seconds took) noexcept {
    rates_ = {rates_[1], static_cast<double>(bytes) / std::max(took.count(), 1e-9)};
    until_sample_ = stock_seconds(bytes) / sampling_share;
  }

  void note_stock(std::size_t bytes) noexcept { saved_ += retry_share * stock_seconds(bytes); }

  void note_threads(std::size_t bytes, Seconds took) noexcept {
    until_sample_ -= took.count();
    if (rates_[1] == 0) return;
    const double stock = stock_seconds(bytes);
    // Savings cover a rare stall, but not a lasting change. Nor does one long pause bar threads
    // long.
    saved_ = std::clamp(saved_ + (worthwhile * stock) - took.count(),
                        -tolerated_loss - std::max(stock, 0.01), std::min(32 * stock, 0.02));
  }

 private:
  /// One of the scheduler's time slices, which threads may lose before they have saved anything.
  static constexpr double tolerated_loss = 0.005;
  static constexpr double sampling_share = 0.005;
  static constexpr double retry_share = 0.03;
  /// Threads take CPUs from the program, and a short sample understates a long stock copy.
  static constexpr double worthwhile = 0.8;

  /// By the better of the last two samples, as a disturbance only ever slows one.
  double stock_seconds(std::size_t bytes) const noexcept {
    return rates_[1] == 0 ? 0 : static_cast<double>(bytes) / std::max(rates_[0], rates_[1]);
  }

  std::array<double, 2> rates_{};  // Bytes a second, the older first. Zero: not measured.
  double until_sample_ = 0;
  double saved_ = 0;
};

enum class Direction { up, down, on_host };

/// Keeps a RouteScore for each direction, each doubling of size, and fresh or touched destinations.
class RouteChooser {
 public:
  /// Copies by the better way, which may change in the course of a long copy. `stock` and `threads`
  /// take an offset and a count, and `threads` returns the time that it spent waiting for other
  /// work. `is_idle()` says whether a stock copy would start at once.
  template <class IsIdle, class Stock, class OnThreads>
  void copy(Direction direction, std::size_t bytes, bool fresh, const IsIdle& is_idle,
            const Stock& stock, const OnThreads& threads) {
    RouteScore& score = find(direction, bytes, fresh);
    for (std::size_t done = 0, count = 0; done < bytes; done += count) {
      RouteScore before;
      update([&] { before = score; });
      const bool gives_way = !before.favours_threads();
      const bool samples = done == 0 && (gives_way || before.wants_sample()) && is_idle();
      const auto start = Clock::now();
      if (gives_way || samples) {
        count = gives_way || bytes < 2 * sample_bytes ? bytes - done : sample_bytes;
        stock(done, count);
        const Seconds took = Clock::now() - start;
        update([&] {
          if (samples) score.note_sample(count, took);
          if (gives_way) score.note_stock(count);
        });
      } else {
        count = before.next_part(bytes - done);
        const Seconds waited = threads(done, count);
        const Seconds took = Clock::now() - start - waited;
        update([&] { score.note_threads(count, took); });
      }
    }
  }

  RouteScore& find(Direction direction, std::size_t bytes, bool fresh) noexcept {
    std::size_t size = 0;
    while (size + 1 < sizes && bytes >> (21 + size) != 0) ++size;
    return scores_[static_cast<std::size_t>(direction)][size][fresh ? 1 : 0];
  }

 private:
  using Clock = std::chrono::steady_clock;
  static constexpr std::size_t sample_bytes = std::size_t{4} << 20;
  static constexpr std::size_t sizes = 8;  // From under 2 MiB, to 128 MiB and more.

  template <class Action>
  void update(const Action& action) {
    const std::lock_guard<std::mutex> lock{mutex_};
    action();
  }

  std::mutex mutex_;
  RouteScore scores_[3][sizes][2];
};

}  // namespace allocbench::detail
