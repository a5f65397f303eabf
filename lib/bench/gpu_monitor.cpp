#include "gpu_monitor.hpp"

#include <algorithm>
#include <array>
#include <cstdint>
#include <map>

#include <dlfcn.h>

namespace allocbench::detail {
namespace {

constexpr int nvml_success = 0;
constexpr int nvml_insufficient_size = 7;
constexpr int nvml_function_not_found = 13;

/// Calls an NVML function by name, as its header is not part of every toolkit.
template <class... Arguments>
int nvml_status(const char* name, Arguments... arguments) {
  static void* const library = dlopen("libnvidia-ml.so.1", RTLD_LAZY | RTLD_LOCAL);
  void* function = library != nullptr ? dlsym(library, name) : nullptr;
  return function != nullptr ? reinterpret_cast<int (*)(Arguments...)>(function)(arguments...)
                             : nvml_function_not_found;
}

template <class... Arguments>
bool nvml(const char* name, Arguments... arguments) {
  return nvml_status(name, arguments...) == nvml_success;
}

/// The length of one of NVML's lists of processes. In a container their ids are the host's, so only
/// their number means anything.
std::optional<unsigned> count_processes(const char* list, void* device) {
  constexpr unsigned most = 16;
  std::array<std::uint64_t, std::size_t{4} * most> entries{};  // Each takes up to 32 bytes.
  unsigned count = most;
  const int status = nvml_status(list, device, &count, static_cast<void*>(entries.data()));
  if (status != nvml_success && status != nvml_insufficient_size) return std::nullopt;
  return count;
}

/// Found by bus address, because NVML ignores CUDA_VISIBLE_DEVICES. Null if it is unknown.
void* nvml_device(Device device) {
  static const bool started = nvml("nvmlInit_v2");
  static std::map<int, void*> known;
  const auto [entry, is_new] = known.try_emplace(device.index());
  if (started && is_new) {
    char bus[32] = {};
    check(cudaDeviceGetPCIBusId(bus, sizeof bus, device.index()), "cudaDeviceGetPCIBusId");
    if (!nvml<const char*, void**>("nvmlDeviceGetHandleByPciBusId_v2", bus, &entry->second))
      entry->second = nullptr;
  }
  return entry->second;
}

}  // namespace

double PcieLink::peak_bytes_per_second() const noexcept {
  const double lane =
      generation <= 2 ? 0.25e9 * generation : 1e9 * 128 / 130 * (1U << (generation - 3));
  return lane * lanes;
}

std::optional<PcieLink> pcie_link(Device device) {
  void* handle = nvml_device(device);
  PcieLink link;
  // The current generation drops while the GPU is idle; the width does not.
  const bool known = handle != nullptr &&
                     nvml("nvmlDeviceGetMaxPcieLinkGeneration", handle, &link.generation) &&
                     nvml("nvmlDeviceGetCurrPcieLinkWidth", handle, &link.lanes);
  return known && link.generation != 0 && link.lanes != 0 ? std::optional<PcieLink>{link}
                                                          : std::nullopt;
}

bool is_throttled(Device device) {
  // The power cap, the hardware's slowdown, both thermal slowdowns and the power brake.
  constexpr unsigned long long slowdowns = 0x4 | 0x8 | 0x20 | 0x40 | 0x80;
  void* handle = nvml_device(device);
  unsigned long long reasons = 0;
  return handle != nullptr &&
         (nvml("nvmlDeviceGetCurrentClocksEventReasons", handle, &reasons) ||
          nvml("nvmlDeviceGetCurrentClocksThrottleReasons", handle, &reasons)) &&
         (reasons & slowdowns) != 0;
}

Neighbours neighbours_on(Device device) {
  void* handle = nvml_device(device);
  if (handle == nullptr) return {0, "NVML is missing, or does not know this GPU"};
  const auto direct = count_processes("nvmlDeviceGetComputeRunningProcesses_v3", handle);
  if (!direct) return {0, "NVML will not list this GPU's processes"};
  // Under MPS the first list holds only the server.
  const unsigned listed = std::max(
      *direct, count_processes("nvmlDeviceGetMPSComputeRunningProcesses_v3", handle).value_or(0));
  if (listed == 0) return {0, "NVML does not see even this process"};
  return {listed - 1};
}

}  // namespace allocbench::detail
