#include <algorithm>

#include <allocbench/suite/gpu_target.hpp>
#include <allocbench/suite/stream_order.hpp>

namespace allocbench {
namespace {

/// The driver hands device memory out in pages of this size.
constexpr std::size_t gpu_page_bytes = std::size_t{2} << 20;

/// The streams that the scenes use. Throws Mismatch if the allocator cannot serve so many.
std::vector<StreamRef> verified_streams(Row& row, const AllocatorEntry& entry,
                                        const std::vector<Scene>& scenes) {
  const AllocatorNeeds needs = needs_of(row.device(), scenes);
  std::vector<StreamRef> streams{row.stream()};
  while (streams.size() < needs.streams) streams.push_back(row.make<Stream>(row.device()));
  if (streams.size() == 1) return streams;
  std::vector<std::size_t> sizes;
  for (const Scene scene : scenes) {
    for (const TraceEvent& event : scene) {
      if (event.is_allocation) sizes.push_back(event.bytes);
    }
  }
  std::sort(sizes.begin(), sizes.end());
  verify_stream_order(entry, needs, {sizes.front(), sizes[sizes.size() / 2], sizes.back()},
                      streams[0], streams[1]);
  return streams;
}

}  // namespace

AllocatorNeeds needs_of(Device device, const std::vector<Scene>& scenes) {
  AllocatorNeeds needs{device, 0, 0};
  std::vector<TraceEvent> slots;
  std::size_t live = 0;
  std::size_t total = 0;
  for (const Scene scene : scenes) {
    for (const TraceEvent& event : scene) {
      if (slots.size() <= event.slot) slots.resize(event.slot + std::size_t{1});
      if (event.is_allocation) slots[event.slot] = event;
      const std::size_t bytes = detail::round_up(slots[event.slot].bytes, default_alignment);
      needs.frees_elsewhere |= slots[event.slot].stream != event.stream;
      live = event.is_allocation ? live + bytes : live - bytes;
      if (event.is_allocation) total += bytes;
      needs.peak_live_bytes = std::max(needs.peak_live_bytes, live);
      needs.total_bytes = std::max(needs.total_bytes, total);
      needs.streams = std::max(needs.streams, event.stream + std::size_t{1});
      if (live == 0) total = 0;
    }
  }
  return needs;
}

GpuTarget::GpuTarget(Row& row, const AllocatorEntry& entry, const std::vector<Scene>& scenes)
    : streams_(verified_streams(row, entry, scenes)),
      free_at_start_(memory_info(row.device()).free_bytes),
      owner_(entry.make(needs_of(row.device(), scenes))),
      allocator_(owner_.ref()) {}

void GpuTarget::count_timed_footprint(Workload& report) const {
  report.late_counters = [this](auto& counters) {
    if (const auto bytes = owner_.reserved_bytes())
      counters["timed_reserved_bytes"] = static_cast<double>(*bytes);
  };
}

std::size_t GpuTarget::reserved_bytes(std::size_t live_bytes, bool ask_gpu) const {
  if (const auto bytes = owner_.reserved_bytes()) return *bytes;
  if (!ask_gpu) return 0;
  const std::size_t free_now = memory_info(streams_.front().device()).free_bytes;
  // A small block may land in a page that the driver already held.
  return std::max(free_at_start_ - std::min(free_now, free_at_start_),
                  detail::round_up(live_bytes, gpu_page_bytes));
}

}  // namespace allocbench
