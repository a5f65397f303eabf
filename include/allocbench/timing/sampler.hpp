#pragma once

#include <array>
#include <cstddef>
#include <optional>
#include <string>
#include <vector>

#include <allocbench/cuda/event.hpp>
#include <allocbench/timing/cache_flush.hpp>
#include <allocbench/timing/gate.hpp>
#include <allocbench/timing/workload.hpp>

namespace allocbench {

/// Samples of one clock, in nanoseconds for each unit of work.
class Series {
 public:
  void add(double nanoseconds);
  std::size_t size() const noexcept { return values_.size(); }
  /// Zero if there are no samples.
  double mean() const noexcept;
  /// Needs a sample, and `share` from 0 to 1.
  double quantile(double share) const;
  /// Interquartile range over median. Nothing with fewer than three samples.
  std::optional<double> noise() const;

 private:
  std::vector<double> values_;
  double sum_ = 0;
};

/// How a workload is sampled. The warm-up works it out.
struct Plan {
  std::size_t batch = 0;        ///< Operations in an ungated sample; zero until planned.
  std::size_t gated_batch = 0;  ///< Zero where the gate is not used.
  double host_ns = 0;           ///< Of one operation.
  std::string ungated_because;
};

struct Measurement {
  const Series& operator[](Clock which) const noexcept {
    return series[static_cast<std::size_t>(which)];
  }
  Series& operator[](Clock which) noexcept { return series[static_cast<std::size_t>(which)]; }
  const Series& reported() const noexcept { return (*this)[clock]; }

  std::array<Series, 3> series;
  Clock clock = Clock::total;  ///< The one asked for, or the nearest that could be had.
  double wall_ns = 0;
};

/// How much to sample.
struct Request {
  Clock clock = Clock::total;
  /// Units of work. Sampling also ends once as much wall time has passed as they would take.
  std::size_t items = 1;
  /// Run all of them, however long their set-up takes.
  bool fixed = false;
  /// The last measurement's mean, which steadies the estimate of that wall time.
  double earlier_mean_ns = 0;
};

/// Times a Workload with the three clocks; with no stream, with the host's alone.
class Sampler {
 public:
  Sampler(std::optional<StreamRef> stream, Cache cache);

  /// Runs the workload untimed, and at the first call chooses batches and tries the gate.
  void warm_up(Workload& workload);
  /// Needs `warm_up` first.
  Measurement measure(Workload& workload, const Request& request);

  const Plan& plan() const noexcept { return plan_; }

 private:
  struct Gpu {
    Gpu(StreamRef on, Cache cache);
    StreamRef stream;
    Event start;
    Event stop;
    Event join;
    Gate gate;
    std::optional<CacheFlush> flush;
  };
  struct Times {
    double host_ns;
    double stream_ns;
  };

  void prepare(Workload& workload);
  /// Returns the time that the host took.
  double run_between_events(Workload& workload, std::size_t count);
  /// Waits for the events, and returns the time between them.
  double finish();
  Times ungated(Workload& workload, std::size_t count);
  std::optional<double> gated(Workload& workload, std::size_t count);
  std::optional<double> gated_with_retries(Workload& workload, std::size_t count);
  void plan_gate(Workload& workload, double operation_ns);
  std::size_t fixed_batch(const Workload& workload) const noexcept;
  Clock available(Clock wanted) const noexcept;

  std::optional<Gpu> gpu_;
  Plan plan_;
};

}  // namespace allocbench
