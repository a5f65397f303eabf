#include <fstream>
#include <string>

#include <allocbench/bench/run.hpp>
#include <allocbench/tensor/stager.hpp>

#include "gpu_monitor.hpp"
#include "row_runner.hpp"
#include "text.hpp"

namespace allocbench {
namespace {

void add(const std::string& key, const std::string& value) {
  benchmark::AddCustomContext(key, value);
}
void add(const std::string& key, double value) {
  add(key, std::to_string(static_cast<long long>(value)));
}

std::string cuda_version(int version) {
  return version == 0 ? "none"
                      : std::to_string(version / 1000) + "." + std::to_string(version % 1000 / 10);
}

void add_gpu(Device device) {
  cudaDeviceProp properties{};
  check(cudaGetDeviceProperties(&properties, device.index()), "cudaGetDeviceProperties");
  add("gpu_name", properties.name);
  add("gpu_l2_bytes", properties.l2CacheSize);
  add("gpu_sm_clock_mhz", device.attribute(cudaDevAttrClockRate) / 1e3);
  const double memory_hz = device.attribute(cudaDevAttrMemoryClockRate) * 1e3;
  add("gpu_memory_clock_mhz", memory_hz / 1e6);
  add("gpu_memory_peak_bytes_per_second", 2 * memory_hz * properties.memoryBusWidth / 8);
  if (const auto link = detail::pcie_link(device)) {
    add("pcie_link", "Gen" + std::to_string(link->generation) + " x" + std::to_string(link->lanes));
    add("pcie_peak_bytes_per_second", link->peak_bytes_per_second());
  }
  char bus[32] = {};
  check(cudaDeviceGetPCIBusId(bus, sizeof bus, device.index()), "cudaDeviceGetPCIBusId");
  const double node =
      detail::read_number("/sys/bus/pci/devices/" + detail::lowered(bus) + "/numa_node")
          .value_or(-1);
  add("gpu_numa_node", node < 0 ? "unknown" : std::to_string(static_cast<int>(node)));
}

/// The kernel marks the mode in force with brackets.
std::string huge_page_mode() {
  std::ifstream file{"/sys/kernel/mm/transparent_hugepage/enabled"};
  for (std::string word; file >> word;) {
    if (word.front() == '[') return word.substr(1, word.size() - 2);
  }
  return "unknown";
}

}  // namespace

void add_run_context() {
  add("allocbench_version", ALLOCBENCH_VERSION);
  add("allocbench_format", "1");
  add("gpu_count", Device::count());
  int driver = 0;
  warn_if_failed(cudaDriverGetVersion(&driver), "cudaDriverGetVersion");
  add("cuda_driver", cuda_version(driver));
  add("cuda_runtime", cuda_version(CUDART_VERSION));
  try {
    add_gpu(detail::selected_gpu());
  } catch (const CannotRun&) {
    add("gpu_name", "none");
  }
  add("huge_pages", huge_page_mode());
  add("copy_threads", StagerOptions{}.threads);

  const Options& in_force = options();
  std::string sizes;
  for (const Size& size : in_force.sizes) sizes += (sizes.empty() ? "" : ",") + size.name();
  add("option_device", in_force.device.value_or(Device::cuda()).name());
  add("option_sizes", sizes.empty() ? "default" : sizes);
  add("option_dtype", name(in_force.dtype));
  add("option_cache", name(in_force.cache));
  add("option_clock", in_force.clock ? name(*in_force.clock) : "auto");
}

}  // namespace allocbench
