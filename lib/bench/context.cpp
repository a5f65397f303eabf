#include "context.hpp"

#include <fstream>
#include <iomanip>
#include <sstream>

#include <allocbench/bench/run.hpp>
#include <allocbench/system/process.hpp>
#include <allocbench/transfer/stager_options.hpp>

#include "gpu_monitor.hpp"
#include "host_link.hpp"
#include "session.hpp"
#include "surroundings.hpp"
#include "text.hpp"

namespace allocbench {
namespace {

using detail::RunContext;

std::string whole(double value) { return std::to_string(static_cast<long long>(value)); }

std::string cuda_version(int version) {
  return version == 0 ? "none"
                      : std::to_string(version / 1000) + "." + std::to_string(version % 1000 / 10);
}

/// As nvidia-smi writes it.
std::string uuid_text(const cudaUUID_t& uuid) {
  std::ostringstream text;
  text << "GPU" << std::hex << std::setfill('0');
  for (std::size_t i = 0; i < sizeof uuid.bytes; ++i) {
    if (i % 2 == 0 && i != 2 && i <= 10) text << '-';
    text << std::setw(2) << int{static_cast<unsigned char>(uuid.bytes[i])};
  }
  return text.str();
}

/// What can be known of a GPU without using it.
void identify_gpu(Device device, RunContext& context) {
  cudaDeviceProp properties{};
  check(cudaGetDeviceProperties(&properties, device.index()), "cudaGetDeviceProperties");
  context["gpu_name"] = properties.name;
  context["gpu_uuid"] = uuid_text(properties.uuid);
  context["gpu_l2_bytes"] = whole(properties.l2CacheSize);
  context["gpu_sm_clock_mhz"] = whole(device.attribute(cudaDevAttrClockRate) / 1e3);
  const double memory_hz = device.attribute(cudaDevAttrMemoryClockRate) * 1e3;
  context["gpu_memory_clock_mhz"] = whole(memory_hz / 1e6);
  context["gpu_memory_peak_bytes_per_second"] = whole(detail::memory_peak(device));
  context["gpu_copy_engines"] = whole(properties.asyncEngineCount);
  char bus[32] = {};
  check(cudaDeviceGetPCIBusId(bus, sizeof bus, device.index()), "cudaDeviceGetPCIBusId");
  const std::string address = detail::lowered(bus);
  context["gpu_pci_address"] = address;
  const int node = detail::numa_node_of(address);
  context["gpu_numa_node"] = node < 0 ? "unknown" : whole(node);
  std::ifstream nearest{"/sys/bus/pci/devices/" + address + "/local_cpulist"};
  if (std::string cpus; nearest >> cpus) context["gpu_nearest_cpus"] = cpus;
  detail::add_driver_readings(device, context);
}

void describe_gpu(Device device, RunContext& context) {
  identify_gpu(device, context);
  detail::session().start_cuda();  // NVML can be believed only if it lists this process.
  context.merge(detail::describe_link(detail::read_host_link(device)));
  const char* obstacle = detail::neighbours_on(device).unknown_because;
  context["gpu_sharing_check"] = obstacle != nullptr ? std::string{"unknown: "} + obstacle : "nvml";
  if (const std::string tool = detail::instrumenting_tool(); !tool.empty())
    context["instrumented_by"] = tool;
}

}  // namespace

RunContext detail::describe_run() {
  const Options& in_force = options();
  std::string sizes;
  for (const Size& size : in_force.sizes) sizes += (sizes.empty() ? "" : ",") + size.name();
  int driver = 0;
  warn_if_failed(cudaDriverGetVersion(&driver), "cudaDriverGetVersion");
  RunContext context{
      {"allocbench_version", ALLOCBENCH_VERSION},
      {"allocbench_format", "2"},
      {"gpu_count", whole(Device::count())},
      {"cuda_driver", cuda_version(driver)},
      {"cuda_runtime", cuda_version(CUDART_VERSION)},
      {"huge_pages", huge_page_mode()},
      {"copy_threads", whole(StagerOptions{}.threads)},
      {"option_device", in_force.device.value_or(Device::cuda()).name()},
      {"option_sizes", sizes.empty() ? "default" : sizes},
      {"option_dtype", name(in_force.dtype)},
      {"option_cache", name(in_force.cache)},
      {"option_clock", in_force.clock ? name(*in_force.clock) : "auto"},
  };
  try {
    describe_gpu(session().gpu(), context);
  } catch (const CannotRun&) {
    context["gpu_name"] = "none";
  }
  return context;
}

std::string detail::describe_gpus() {
  session().gpu();  // Says why there is none.
  std::ostringstream json;
  for (int index = 0; index < Device::count(); ++index) {
    RunContext gpu;
    identify_gpu(Device::cuda(index), gpu);
    const char* separator = index == 0 ? "[\n  {" : ",\n  {";
    for (const auto& [key, value] : gpu) {
      json << std::exchange(separator, ", ") << std::quoted(key) << ": "
           << std::quoted(printable(value));
    }
    json << '}';
  }
  return json.str() + "\n]\n";
}

void add_run_context() {
  for (const auto& [key, value] : detail::describe_run()) benchmark::AddCustomContext(key, value);
}

}  // namespace allocbench
