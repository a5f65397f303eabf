#include "machine.hpp"

#include <cstdlib>
#include <fstream>
#include <utility>
#include <vector>

#include <link.h>

#include <allocbench/system/limits.hpp>

#include "gpu_monitor.hpp"
#include "host_link.hpp"
#include "limits.hpp"
#include "text/text.hpp"

namespace allocbench::detail {
namespace {

std::string whole(double value) { return std::to_string(static_cast<long long>(value)); }

/// The paths of the shared libraries that this process has loaded.
std::vector<std::string> loaded_libraries() {
  std::vector<std::string> paths;
  dl_iterate_phdr(
      [](dl_phdr_info* library, std::size_t /*size*/, void* list) {
        static_cast<std::vector<std::string>*>(list)->emplace_back(library->dlpi_name);
        return 0;
      },
      &paths);
  return paths;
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

const char* allocbench_version() noexcept { return ALLOCBENCH_VERSION; }

std::string cuda_version(int version) {
  return version == 0 ? "none"
                      : std::to_string(version / 1000) + "." + std::to_string(version % 1000 / 10);
}

std::string instrumenting_tool() {
  constexpr std::pair<const char*, const char*> tools[] = {
      {"/libsanitizer-collection.so", "compute-sanitizer"},
      {"/libcuda-injection.so", "Nsight Compute"},
      {"/libToolsInjection64.so", "Nsight Systems"},
  };
  for (const std::string& path : loaded_libraries()) {
    for (const auto& [library, tool] : tools) {
      if (path.find(library) != std::string::npos) return tool;
    }
  }
  const char* injected = std::getenv("CUDA_INJECTION64_PATH");
  return injected != nullptr && *injected != '\0' ? "CUDA_INJECTION64_PATH" : "";
}

RunContext identify_gpu(Device device) {
  RunContext context;
  cudaDeviceProp properties{};
  check(cudaGetDeviceProperties(&properties, device.index()), "cudaGetDeviceProperties");
  context["gpu_name"] = properties.name;
  context["gpu_uuid"] = uuid_text("GPU", properties.uuid);
  context["gpu_l2_bytes"] = whole(properties.l2CacheSize);
  context["gpu_sm_clock_mhz"] = whole(device.attribute(cudaDevAttrClockRate) / 1e3);
  context["gpu_memory_clock_mhz"] = whole(device.attribute(cudaDevAttrMemoryClockRate) / 1e3);
  context["gpu_memory_peak_bytes_per_second"] = whole(memory_peak(device));
  context["gpu_copy_engines"] = whole(properties.asyncEngineCount);
  const std::string address = lowered(pci_address(device));
  context["gpu_pci_address"] = address;
  const std::string folder = "/sys/bus/pci/devices/" + address;
  const double node = read_number(folder + "/numa_node").value_or(-1);
  context["gpu_numa_node"] = node < 0 ? "unknown" : whole(node);
  std::ifstream nearest{folder + "/local_cpulist"};
  if (std::string cpus; nearest >> cpus) context["gpu_nearest_cpus"] = cpus;
  add_driver_readings(device, context);
  return context;
}

RunContext describe_machine(std::optional<Device> gpu) {
  int driver = 0;
  warn_if_failed(cudaDriverGetVersion(&driver), "cudaDriverGetVersion");
  RunContext context{
      {"allocbench_version", ALLOCBENCH_VERSION},     {"allocbench_format", "2"},
      {"gpu_count", whole(Device::count())},          {"cuda_driver", cuda_version(driver)},
      {"cuda_runtime", cuda_version(CUDART_VERSION)}, {"huge_pages", huge_page_mode()},
  };
  if (!gpu) {
    context["gpu_name"] = "none";
    return context;
  }
  context.merge(identify_gpu(*gpu));
  context.merge(describe_link(read_host_link(*gpu)));
  const char* obstacle = neighbours_on(*gpu).unknown_because;
  context["gpu_sharing_check"] = obstacle != nullptr ? std::string{"unknown: "} + obstacle : "nvml";
  if (const std::string tool = instrumenting_tool(); !tool.empty())
    context["instrumented_by"] = tool;
  return context;
}

}  // namespace allocbench::detail
