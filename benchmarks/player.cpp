#include "player.hpp"

#include <cmath>

#include <allocbench/memory/detail/backing.hpp>
#include <allocbench/tensor/detail/mix.hpp>

namespace allocbench::suite {
namespace {

std::vector<StreamRef> streams_for(Row& row, const std::vector<Scene>& scenes) {
  std::vector<StreamRef> streams{row.stream()};
  for (const Scene scene : scenes) {
    for (const TraceEvent& event : scene) {
      while (streams.size() <= event.stream) streams.push_back(row.make<Stream>(row.device()));
    }
  }
  return streams;
}

AllocatorNeeds needs_of(Device device, const std::vector<Scene>& scenes) {
  AllocatorNeeds needs{device, 0, 0};
  std::vector<std::size_t> slots;
  std::size_t live = 0;
  std::size_t total = 0;
  for (const Scene scene : scenes) {
    for (const TraceEvent& event : scene) {
      if (slots.size() <= event.slot) slots.resize(event.slot + std::size_t{1});
      if (event.is_allocation) slots[event.slot] = detail::round_up(event.bytes, default_alignment);
      const std::size_t bytes = slots[event.slot];
      live = event.is_allocation ? live + bytes : live - bytes;
      if (event.is_allocation) total += bytes;
      needs.peak_live_bytes = std::max(needs.peak_live_bytes, live);
      needs.total_bytes = std::max(needs.total_bytes, total);
      if (live == 0) total = 0;
    }
  }
  return needs;
}

/// Not from <random>, whose distributions differ between standard libraries.
std::size_t log_uniform_bytes(std::uint64_t word, std::size_t max_bytes) {
  const double share = std::ldexp(static_cast<double>(word >> 11), -53);
  return static_cast<std::size_t>(256 * std::pow(static_cast<double>(max_bytes) / 256, share));
}

}  // namespace

GpuTarget::GpuTarget(Row& row, const AllocatorEntry& entry, const std::vector<Scene>& scenes)
    : streams_(streams_for(row, scenes)),
      free_at_start_(memory_info(row.device()).free_bytes),
      owner_(entry.make(needs_of(row.device(), scenes))),
      allocator_(owner_.ref()) {}

std::size_t GpuTarget::reserved_bytes(std::size_t live_bytes, bool ask_gpu) const {
  if (const auto bytes = owner_.reserved_bytes()) return *bytes;
  if (!ask_gpu) return 0;
  const std::size_t free_now = memory_info(streams_.front().device()).free_bytes;
  // A small block may land in a page that the driver already held.
  return std::max(free_at_start_ - std::min(free_now, free_at_start_),
                  detail::round_up(live_bytes, detail::page_bytes));
}

void report_latency(Workload& report, const std::function<void(Series&)>& time_more) {
  Series calls;
  const auto deadline = std::chrono::steady_clock::now() + std::chrono::milliseconds{30};
  do {
    time_more(calls);
  } while (calls.size() < 20000 && std::chrono::steady_clock::now() < deadline);
  report.counters["p50_ns"] = calls.quantile(0.5);
  report.counters["p99_ns"] = calls.quantile(0.99);
  report.counters["max_ns"] = calls.quantile(1);
}

Script fill_slots(std::size_t live, std::size_t max_bytes, std::size_t stream) {
  Script script;
  for (std::size_t slot = 0; slot < live; ++slot) {
    script.push_back(
        allocation(slot, log_uniform_bytes(detail::random_word(stream, slot), max_bytes), stream));
  }
  return script;
}

Script churn_steps(std::size_t live, std::size_t steps, std::size_t max_bytes, std::size_t stream) {
  Script script;
  for (std::size_t step = 0; step < steps; ++step) {
    const std::size_t slot = detail::random_word(100 + stream, step) % live;
    script.push_back(release(slot, stream));
    script.push_back(allocation(
        slot, log_uniform_bytes(detail::random_word(200 + stream, step), max_bytes), stream));
  }
  return script;
}

}  // namespace allocbench::suite
