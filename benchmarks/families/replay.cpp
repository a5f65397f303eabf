#include <filesystem>
#include <iostream>
#include <map>
#include <memory>

#include <allocbench/bench/gpu_target.hpp>
#include <allocbench/bench/player.hpp>
#include <allocbench/pool/offline_pool.hpp>

#include "families.hpp"

namespace allocbench::built_in {
namespace {

constexpr const char* shipped_name = "resnet50_train";

class OfflineTarget {
 public:
  void* allocate(std::size_t stream, std::size_t bytes) { return pool_.allocate(stream, bytes); }
  void deallocate(std::size_t stream, void* pointer, std::size_t /*bytes*/) {
    pool_.deallocate(stream, pointer);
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
  player.survey({script}, workload);
  std::size_t position = 0;
  report_latency(workload, [&](Series& calls) {
    const std::size_t count = std::min<std::size_t>(256, script.size() - position);
    player.time_calls({script, position, count}, calls);
    position = (position + count) % script.size();
  });
  player.release_all();
  return workload;
}

void register_trace(const Family& family, const std::string& stem,
                    const std::shared_ptr<const Trace>& trace) {
  for (const AllocatorEntry& entry : family.allocators()) {
    family.add(stem, entry, "all", [=](Row& row) {
      auto& target = row.make<GpuTarget>(row, entry, std::vector<Scene>{trace->events});
      Workload workload = replay_workload(row, target, *trace);
      workload.other_streams = target.other_streams();
      return workload;
    });
  }
  family.add(stem, "pool_offline", "all", [=](Row& row) {
    Workload workload = replay_workload(row, row.make<OfflineTarget>(), *trace);
    workload.note = "offline: bookkeeping only, no GPU";
    return workload;
  });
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
    register_trace(family, stem, closed(std::move(trace)));
  }
  if (paths.count(shipped_name) == 0)
    register_trace(family, shipped_name, closed(parse_trace(shipped_trace_text(), shipped_name)));
}

}  // namespace allocbench::built_in
