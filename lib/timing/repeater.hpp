#pragma once

#include <atomic>
#include <cstddef>
#include <functional>
#include <limits>
#include <vector>

#include <allocbench/cuda/event.hpp>

#include "gpu_timer.hpp"
#include "stopwatch.hpp"

namespace allocbench::detail {

/// How long some calls took, each from the end of the one before to its own end.
struct Pace {
  double calls = 0;  ///< A call counts for as much of it as was within the window.
  double total_ns = 0;
  double slowest_ns = 0;

  double mean_ns() const noexcept { return total_ns / calls; }
};

/// Calls an operation again and again, and finds when the work of each call ends.
///
/// The calls come in bursts of about a millisecond, with a wait after each. A burst keeps the GPU
/// busy. The wait bounds the queue, and lets in work that a queue which is never empty would
/// starve.
class Repeater {
 public:
  /// `call` queues its work on `streams`. Each wait for them is made through `waiting`.
  Repeater(GpuTimer::Work call, std::vector<StreamRef> streams, Around waiting);

  /// After a pause, which is no part of the next call's time.
  void resume() noexcept { last_end_ns_ = clock_.nanoseconds(); }
  /// Makes at least one call, and another for as long as `goes_on` says so after each.
  void repeat(const std::function<bool()>& goes_on);
  /// Of a call in the last burst.
  double call_ns() const noexcept { return call_ns_; }

  /// Gives the pace since it was last taken.
  Pace take_pace() noexcept;
  // The pace leaves out what happens while the window is closed. Any thread may call these.
  void keep_window_closed() noexcept { opens_ns_ = closes_ns_ = never; }
  void open_window() noexcept;
  void close_window() noexcept { closes_ns_ = clock_.nanoseconds(); }

  /// Whether a GPU is still busy when a call's work on its streams is done. Nothing else may be
  /// running. It makes a few calls, each after `prepare`. `timer` is that of the first stream, if
  /// it has one already: only that one knows how to wait in the caller's language.
  bool uses_other_streams(GpuTimer* timer, const GpuTimer::Work& prepare);

 private:
  static constexpr double never = std::numeric_limits<double>::infinity();

  bool strays(GpuTimer& timer);
  bool leaves_gpu_busy();
  void end_burst(std::size_t calls);
  void count_call(double end_ns) noexcept;

  GpuTimer::Work call_;
  std::vector<StreamRef> streams_;
  Around waiting_;
  std::vector<Event> ends_;  ///< Of a burst's calls. With none, a burst is one call.
  Stopwatch clock_;
  double last_end_ns_ = 0;
  double call_ns_ = never;
  std::atomic<double> opens_ns_ = 0;
  std::atomic<double> closes_ns_ = never;
  Pace pace_;
};

}  // namespace allocbench::detail
