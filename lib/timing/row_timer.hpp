#pragma once

#include <functional>
#include <memory>
#include <optional>

#include <allocbench/timing/sampler.hpp>

#include "gpu_timer.hpp"
#include "peak_memory.hpp"
#include "result.hpp"
#include "turns.hpp"

namespace allocbench::detail {

/// Where and how one row is measured.
struct RowSettings {
  /// The stream to watch. With none, there is only the host's clock.
  std::optional<StreamRef> stream;
  Cache cache = Cache::hot;
  /// If set, the comparison at its other end decides which samples are taken.
  Turns* turns = nullptr;
  /// So many other processes may use the GPU unremarked.
  unsigned partners = 0;
  /// Whether an untimed call reads `peak_bytes`.
  bool reads_memory = true;
  /// If set, gives a stream to a row that has none and yet is seen to leave the GPU busy.
  std::function<StreamRef()> stream_for_hidden_work{};
  std::function<std::unique_ptr<GpuTimer>(StreamRef, Cache)> make_gpu_timer =
      [](StreamRef on, Cache mode) { return make_event_timer(on, mode); };
};

/// Measures one row, for Google Benchmark and for Python alike. It keeps what the first warm-up
/// found, so later measurements of the row start at once. Timers of several rows may exist
/// together.
class RowTimer {
 public:
  /// How much to sample, given what the warm-up found. The Request's clock is filled in later.
  using Effort = std::function<Request(const Plan&)>;

  explicit RowTimer(RowSettings settings) : settings_(std::move(settings)) {}

  /// Warms up, poisons, samples and verifies. The row's time is on `clock`, or on the nearest that
  /// can be had. Throws what the workload or CUDA does. Pass the same operation each time.
  Result measure(Workload& workload, Clock clock, const Effort& effort);

  /// The samples behind the last Result.
  const Measurement& samples() const noexcept { return samples_; }

 private:
  Sampler& warm_up(Workload& workload, Clock clock);
  Sampler& new_sampler();
  std::optional<Device> gpu() const;

  RowSettings settings_;
  std::optional<Sampler> sampler_;
  std::optional<PeakMemory> peak_;
  Measurement samples_;
};

}  // namespace allocbench::detail
