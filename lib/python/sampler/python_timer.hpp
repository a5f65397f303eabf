#pragma once

#include <exception>
#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <utility>

#include <nanobind/nanobind.h>

#include "timing/gpu_timer.hpp"
#include "timing/stopwatch.hpp"

namespace allocbench::detail {

/// The event timer, for a thread that holds the GIL.
///
/// It never waits for the GPU with the GIL, because queued work may need it: a host callback does.
/// It never asks for the GIL inside a sample, because a busy thread takes 5 ms to hand it over. So
/// a sample starts with the GIL, on an idle GPU, and lets go of it as soon as its work is queued.
class PythonTimer final : public GpuTimer {
 public:
  /// `await_results`, if set, waits for work that a library queues from threads of its own.
  PythonTimer(StreamRef stream, Cache cache, Work await_results, LibraryCapture library)
      : await_results_(std::move(await_results)), library_(std::move(library)) {
    // By reference, because a Python object cannot be copied or destroyed without the GIL.
    LibraryCapture lent;
    if (library_.begin) lent = {std::ref(library_.begin), std::ref(library_.end)};
    const WithoutGil released;
    timer_ = make_event_timer(stream, cache, std::move(lent));
  }

  ~PythonTimer() override {
    const WithoutGil released;
    timer_.reset();
  }

  PythonTimer(const PythonTimer&) = delete;
  PythonTimer& operator=(const PythonTimer&) = delete;

  void settle(const Workload& workload) override {
    const WithoutGil released;
    timer_->settle(workload);
  }

  Span time(const Workload& workload, const Work& work, Approach approach) override {
    std::optional<WithoutGil> released;
    double host_ns = 0;
    const auto work_and_let_go = [&, this] {
      const Stopwatch host;
      work();
      host_ns = host.nanoseconds();
      if (await_results_ && approach.gate_timeout_ns <= 0) await_results_();
      released.emplace();
    };
    Span span = timer_->time(workload, work_and_let_go, approach);
    span.host_ns = host_ns;
    return span;
  }

  /// An error in a capture only means that there is no graph. Ctrl-C must still get through.
  Work capture(Workload& workload, std::size_t count) override {
    std::exception_ptr interruption;
    const auto refusal = [&](const nanobind::python_error& error) {
      if (!error.matches(PyExc_Exception)) interruption = std::current_exception();
      const std::string message = nanobind::str(error.value()).c_str();
      return message.substr(0, message.find('\n'));
    };
    Workload guarded = workload;
    guarded.run = [&](std::size_t operations) {
      try {
        workload.run(operations);
      } catch (const nanobind::python_error& error) {
        throw CaptureRefused(refusal(error));
      }
    };
    std::string reason;
    try {
      return timer_->capture(guarded, count);
    } catch (const nanobind::python_error& error) {  // The library's own refusal.
      reason = refusal(error);
    } catch (const CaptureRefused& error) {
      reason = error.what();
    }
    if (interruption) std::rethrow_exception(interruption);
    throw CaptureRefused(reason);
  }

  double events_ns(Clock clock, double span_ns) override {
    const WithoutGil released;
    return timer_->events_ns(clock, span_ns);
  }

 private:
  using WithoutGil = nanobind::gil_scoped_release;

  Work await_results_;
  LibraryCapture library_;
  std::unique_ptr<GpuTimer> timer_;
};

}  // namespace allocbench::detail
