#include <chrono>
#include <filesystem>
#include <iostream>
#include <map>
#include <memory>

#include <allocbench/pool/offline_pool.hpp>
#include <allocbench/suite/gpu_target.hpp>
#include <allocbench/suite/player.hpp>

#include "families.hpp"

namespace allocbench::built_in {
namespace {

constexpr const char* shipped_name = "resnet50_train";

class OfflineTarget {
 public:
  explicit OfflineTarget(const PoolOptions& options) : pool_(options) {}

  void* allocate(std::size_t stream, std::size_t bytes) { return pool_.allocate(stream, bytes); }
  void deallocate(std::size_t stream, void* pointer, std::size_t /*bytes*/) {
    pool_.deallocate(stream, pointer);
  }
  static bool tells_footprint() noexcept { return true; }
  void count_timed_footprint(Workload& report) const {
    report.late_counters = [this](auto& counters) {
      counters["timed_reserved_bytes"] = static_cast<double>(pool_.reserved_bytes());
    };
  }
  static void wait_for(std::size_t /*stream*/) noexcept {}
  std::size_t reserved_bytes(std::size_t /*live_bytes*/, bool /*ask_gpu*/) const noexcept {
    return pool_.reserved_bytes();
  }

 private:
  OfflinePool pool_;
};

/// Appends a free for each block that the trace leaves live, so that it can be played again.
std::shared_ptr<const Trace> closed(Trace trace) {
  std::vector<std::optional<std::uint16_t>> live_on(trace.slot_count);
  for (const TraceEvent& event : trace.events)
    live_on[event.slot] = event.is_allocation ? std::optional{event.stream} : std::nullopt;
  for (std::size_t slot = 0; slot < live_on.size(); ++slot) {
    if (const auto stream = live_on[slot]) trace.events.push_back(release(slot, *stream));
  }
  return std::make_shared<const Trace>(std::move(trace));
}

/// One operation is the whole trace, on an allocator that has seen it before.
template <class Target>
Workload replay_workload(Row& row, Target& target, const Trace& trace) {
  auto& player = row.make<Player<Target>>(target, trace.slot_count);
  const Script& script = trace.events;
  Workload workload{[&player, &script] { player.play(script); }};
  workload.items = script.size();
  workload.gated = false;
  // Later passes begin with what the first left behind, and may need more.
  player.survey(std::vector<Scene>(target.tells_footprint() ? 3 : 1, script), workload);
  target.count_timed_footprint(workload);
  std::size_t position = 0;
  report_latency(workload, [&](Series& calls) {
    const std::size_t count = std::min<std::size_t>(256, script.size() - position);
    player.time_calls({script, position, count}, calls);
    position = (position + count) % script.size();
  });
  player.release_all();
  return workload;
}

/// The time of an event on a new allocator, which has yet to grow and to map anything.
double first_pass_ns(Row& row, const AllocatorEntry& entry, const Trace& trace) {
  GpuTarget target{row, entry, {trace.events}};
  Player<GpuTarget> player{target, trace.slot_count};
  const auto start = std::chrono::steady_clock::now();
  player.play(trace.events);
  const std::chrono::duration<double, std::nano> took = std::chrono::steady_clock::now() - start;
  return took.count() / static_cast<double>(trace.events.size());
}

/// A limit under which the pool completes the trace, and a page under which it does not.
std::size_t least_limit(const Trace& trace, std::size_t live_bytes, std::size_t enough_bytes) {
  constexpr std::size_t page = std::size_t{2} << 20;
  const auto completes = [&](std::size_t pages) {
    OfflineTarget target{PoolOptions{pages * page}};
    try {
      Player<OfflineTarget>{target, trace.slot_count}.play(trace.events);
      return true;
    } catch (const OutOfMemory&) {
      return false;
    }
  };
  std::size_t too_few = (std::max<std::size_t>(live_bytes, 1) - 1) / page;
  std::size_t enough = enough_bytes / page;
  while (enough - too_few > 1) {
    const std::size_t middle = too_few + ((enough - too_few) / 2);
    (completes(middle) ? enough : too_few) = middle;
  }
  return enough * page;
}

Workload offline_workload(Row& row, const Trace& trace, const PoolOptions& options) {
  Workload workload = replay_workload(row, row.make<OfflineTarget>(options), trace);
  workload.note = "offline: bookkeeping only, no GPU";
  auto& counters = workload.counters;
  if (!options.compact && !options.per_stream && counters["peak_live_bytes"] > 0) {
    counters["least_limit_bytes"] = static_cast<double>(
        least_limit(trace, static_cast<std::size_t>(counters["peak_live_bytes"]),
                    static_cast<std::size_t>(counters["peak_reserved_bytes"])));
  }
  return workload;
}

void register_trace(const Family& family, const std::string& stem, Trace recorded) {
  const auto recorded_events = static_cast<double>(recorded.events.size());
  const std::shared_ptr<const Trace> trace = closed(std::move(recorded));
  for (const AllocatorEntry& entry : family.allocators()) {
    family.add(stem, entry, "all", [=](Row& row) {
      const double first_ns = first_pass_ns(row, entry, *trace);
      auto& target = row.make<GpuTarget>(row, entry, std::vector<Scene>{trace->events});
      Workload workload = replay_workload(row, target, *trace);
      workload.counters["first_pass_ns"] = first_ns;
      if (trace->recorded_seconds > 0) {
        workload.counters["recorded_ns"] = trace->recorded_seconds * 1e9;
        workload.counters["recorded_events"] = recorded_events;
      }
      workload.other_streams = target.other_streams();
      return workload;
    });
  }
  for (const bool per_stream : {false, true}) {
    // On one stream the two rules give the same footprint.
    if (per_stream && trace->stream_count == 1) break;
    for (const bool compact : {false, true}) {
      PoolOptions options;
      options.compact = compact;
      options.per_stream = per_stream;
      const std::string name =
          std::string{"pool"} + (compact ? "_compact" : "") + (per_stream ? "_per_stream" : "");
      family.add(
          stem, name + "_offline", "all",
          [=](Row& row) { return offline_workload(row, *trace, options); }, Role::unranked);
    }
  }
}

}  // namespace

void register_replay(const Family& family) {
  std::map<std::string, std::string> paths;
  for (const std::string& path : options().traces) {
    Trace trace = read_trace(path);
    const std::string stem = as_name(std::filesystem::path{path}.stem().string());
    if (const auto [earlier, is_new] = paths.emplace(stem, path); !is_new) {
      if (earlier->second == path) continue;
      throw std::invalid_argument("--trace: two files would both give rows named '" + stem +
                                  "': rename one");
    }
    if (const std::string notice = trace.notice(); !notice.empty())
      std::cerr << "allocbench: trace " << stem << ": " << notice << '\n';
    register_trace(family, stem, std::move(trace));
  }
  if (paths.count(shipped_name) == 0)
    register_trace(family, shipped_name, parse_trace(shipped_trace_text(), shipped_name));
}

}  // namespace allocbench::built_in
