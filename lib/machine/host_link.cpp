#include "host_link.hpp"

#include <algorithm>
#include <chrono>
#include <fstream>
#include <memory>
#include <vector>

#include <allocbench/cuda/stream.hpp>

#include "text/text.hpp"

namespace allocbench::detail {
namespace {

constexpr std::size_t copy_bytes = std::size_t{4} << 20;
constexpr int copies_in_a_round = 16;
constexpr std::chrono::milliseconds time_to_wake{500};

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

  const auto now = std::chrono::steady_clock::now;
  for (const auto deadline = now() + time_to_wake; !is_at_its_best(link) && now() < deadline;) {
    const auto start = now();
    for (int i = 0; i < copies_in_a_round; ++i) {
      check(cudaMemcpyAsync(to.get(), from.get(), copy_bytes, cudaMemcpyHostToDevice, stream),
            "cudaMemcpyAsync");
    }
    link.running = current_link(device);
    stream.synchronize();
    const std::chrono::duration<double> taken = now() - start;
    link.seen_bytes_per_second = copy_bytes * copies_in_a_round / taken.count();
  }
}

std::optional<PcieLink> best_of_port(const std::filesystem::path& port) {
  double gigatransfers = 0;  // From "16.0 GT/s PCIe". It is "Unknown" where there is no real link.
  PcieLink link;
  std::ifstream{port / "max_link_speed"} >> gigatransfers;
  std::ifstream{port / "max_link_width"} >> link.lanes;
  for (const double step : {2.5, 5.0, 8.0, 16.0, 32.0, 64.0})
    link.generation += gigatransfers >= step ? 1 : 0;
  if (link.generation == 0 || link.lanes == 0 || link.lanes > 32) return std::nullopt;
  return link;
}

std::optional<PcieLink> link_in(const RunContext& context, const char* key) {
  const auto found = context.find(key);
  if (found == context.end() || found->second.rfind("Gen", 0) != 0) return std::nullopt;
  const auto number_after = [&](char letter) {
    return static_cast<unsigned>(std::stoul(found->second.substr(found->second.find(letter) + 1)));
  };
  return PcieLink{number_after('n'), number_after('x')};
}

}  // namespace

HostLink read_host_link(Device device) {
  HostLink link{kind_of_link(device), {}, card_link(device), slot_generation(device)};
  if (link.kind != "pcie" || !current_link(device)) return link;
  link.ports = describe_ports("/sys/bus/pci/devices/" + lowered(pci_address(device)));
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
  context.insert(link.ports.begin(), link.ports.end());
  if (link.card) context["pcie_link_max"] = link.card->name();
  if (link.slot_generation) context["pcie_slot_generation"] = std::to_string(*link.slot_generation);
  if (!link.running) return context;
  context["pcie_link"] = link.running->name();
  if (const double peak = link.running->peak_bytes_per_second(); link.seen_bytes_per_second <= peak)
    context["pcie_peak_bytes_per_second"] = std::to_string(static_cast<long long>(peak));
  return context;
}

RunContext describe_ports(const std::filesystem::path& gpu) {
  std::error_code missing;
  std::vector<PcieLink> ports;  // The slot, then each switch's port up and the port above that.
  for (auto port = std::filesystem::canonical(gpu, missing).parent_path(); !port.empty();
       port = port.parent_path()) {
    const auto best = best_of_port(port);
    if (!best) break;
    ports.push_back(*best);
  }
  if (ports.empty()) return {{"pcie_upstream_link_max", "unknown"}};
  PcieLink narrowest = ports[0];
  for (std::size_t below = 1; below < ports.size(); below += 2) {
    const PcieLink link = ports[below].within(ports[std::min(below + 1, ports.size() - 1)]);
    if (link.peak_bytes_per_second() < narrowest.peak_bytes_per_second()) narrowest = link;
  }
  return {{"pcie_slot_link_max", ports[0].name()}, {"pcie_upstream_link_max", narrowest.name()}};
}

std::string link_gap(const RunContext& context) {
  const auto running = link_in(context, "pcie_link");
  const auto card = link_in(context, "pcie_link_max");
  if (!running || !card) return "";
  PcieLink best = card->within(link_in(context, "pcie_slot_link_max").value_or(*card));
  if (const auto slot = context.find("pcie_slot_generation"); slot != context.end())
    best = best.within({static_cast<unsigned>(std::stoul(slot->second)), best.lanes});
  if (running->generation >= best.generation && running->lanes >= best.lanes) return "";
  return "the PCIe link runs at " + running->name() + " under load, and this card can do " +
         card->name() + "; allocbench check says more";
}

}  // namespace allocbench::detail
