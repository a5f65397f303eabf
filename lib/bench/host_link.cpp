#include "host_link.hpp"

#include <algorithm>
#include <memory>

#include <allocbench/cuda/stream.hpp>

#include "../timing/stopwatch.hpp"

namespace allocbench::detail {
namespace {

constexpr std::size_t copy_bytes = std::size_t{4} << 20;
constexpr int copies_in_a_round = 16;
constexpr double time_to_wake_ns = 500e6;

/// NVML reports a PCIe link even for a GPU that has none, with placeholder values.
const char* kind_of_link(Device device) {
  if (device.attribute(cudaDevAttrIntegrated) != 0) return "integrated";
  const bool is_coherent = device.attribute(cudaDevAttrPageableMemoryAccessUsesHostPageTables) != 0;
  return is_coherent || has_chip_to_chip_link(device) ? "c2c" : "pcie";
}

bool is_at_its_best(const HostLink& link) {
  return link.running && link.card && link.running->lanes >= link.card->lanes &&
         link.running->generation >= link.slot_generation.value_or(link.card->generation);
}

void watch_under_load(Device device, HostLink& link) {
  const DeviceGuard guard{device};
  void* pointer = nullptr;
  check(cudaMallocHost(&pointer, copy_bytes), "cudaMallocHost");
  const std::unique_ptr<void, decltype(&cudaFreeHost)> from{pointer, cudaFreeHost};
  check(cudaMalloc(&pointer, copy_bytes), "cudaMalloc");
  const std::unique_ptr<void, decltype(&cudaFree)> to{pointer, cudaFree};
  const Stream stream{device};

  for (const Stopwatch all; !is_at_its_best(link) && all.nanoseconds() < time_to_wake_ns;) {
    const Stopwatch round;
    for (int i = 0; i < copies_in_a_round; ++i) {
      check(cudaMemcpyAsync(to.get(), from.get(), copy_bytes, cudaMemcpyHostToDevice, stream),
            "cudaMemcpyAsync");
    }
    link.running = current_link(device);
    stream.synchronize();
    link.seen_bytes_per_second = 1e9 * copy_bytes * copies_in_a_round / round.nanoseconds();
  }
}

}  // namespace

HostLink read_host_link(Device device) {
  HostLink link{kind_of_link(device), {}, card_link(device), slot_generation(device)};
  if (link.kind != "pcie" || !current_link(device)) return link;
  try {
    watch_under_load(device, link);
  } catch (const std::exception&) {
    // As on a GPU that is full. The link stays unknown, and the rows will say what is wrong.
    cudaGetLastError();
    link.running.reset();
  }
  return link;
}

RunContext describe_link(const HostLink& link) {
  RunContext context{{"gpu_host_link", link.kind}};
  if (link.kind != "pcie") return context;
  if (link.card) context["pcie_link_max"] = link.card->name();
  if (link.slot_generation) context["pcie_slot_generation"] = std::to_string(*link.slot_generation);
  if (!link.running) return context;
  context["pcie_link"] = link.running->name();
  if (const double peak = link.running->peak_bytes_per_second(); link.seen_bytes_per_second <= peak)
    context["pcie_peak_bytes_per_second"] = std::to_string(static_cast<long long>(peak));
  return context;
}

std::string link_gap(const RunContext& context) {
  const auto running = context.find("pcie_link");
  const auto card = context.find("pcie_link_max");
  if (running == context.end() || card == context.end() || running->second == card->second)
    return "";
  return "the PCIe link runs at " + running->second + " under load, and this card can do " +
         card->second + "; allocbench check says more";
}

}  // namespace allocbench::detail
