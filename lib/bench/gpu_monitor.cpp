#include "gpu_monitor.hpp"

#include <map>

#include <dlfcn.h>

namespace allocbench::detail {
namespace {

/// Calls an NVML function by name, as its header is not part of every toolkit.
template <class... Arguments>
bool nvml(const char* name, Arguments... arguments) {
  static void* const library = dlopen("libnvidia-ml.so.1", RTLD_LAZY | RTLD_LOCAL);
  void* function = library != nullptr ? dlsym(library, name) : nullptr;
  return function != nullptr &&
         reinterpret_cast<int (*)(Arguments...)>(function)(arguments...) == 0;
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

}  // namespace allocbench::detail
