#include "gpu_monitor.hpp"

#include <algorithm>
#include <array>
#include <cstdint>
#include <iomanip>
#include <map>
#include <sstream>
#include <utility>

#include <dlfcn.h>
#include <sys/stat.h>

#include <allocbench/cuda/detail/driver.hpp>

namespace allocbench::detail {
namespace {

constexpr int nvml_success = 0;
constexpr int nvml_not_supported = 3;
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
  if (started && is_new &&
      !nvml("nvmlDeviceGetHandleByPciBusId_v2", pci_address(device).c_str(), &entry->second))
    entry->second = nullptr;
  return entry->second;
}

/// The MIG instance that `device` is, or else the whole GPU. Other instances have memory and
/// multiprocessors of their own. Null if it is unknown.
void* nvml_instance(Device device) {
  void* handle = nvml_device(device);
  unsigned mode = 0;
  unsigned next_mode = 0;
  if (handle == nullptr || !nvml("nvmlDeviceGetMigMode", handle, &mode, &next_mode) || mode == 0)
    return handle;
  // Since CUDA 11.4 this gives the instance's UUID.
  auto* const get_uuid = driver_function<CUresult(CUuuid*, CUdevice)>("cuDeviceGetUuid");
  CUuuid uuid{};
  const bool found = get_uuid != nullptr && get_uuid(&uuid, device.index()) == CUDA_SUCCESS &&
                     nvml("nvmlDeviceGetHandleByUUID", uuid_text("MIG", uuid).c_str(), &handle);
  return found ? handle : nullptr;
}

/// Asks a function that takes a device, then `arguments`, and last the place for its answer.
template <class Answer = unsigned, class... Arguments>
std::optional<Answer> ask(const char* name, Device device, Arguments... arguments) {
  void* handle = nvml_device(device);
  Answer answer{};
  if (handle == nullptr || !nvml(name, handle, arguments..., &answer)) return std::nullopt;
  return answer;
}

std::optional<PcieLink> link_of(std::optional<unsigned> generation, std::optional<unsigned> lanes) {
  const PcieLink link{generation.value_or(0), lanes.value_or(0)};
  if (link.generation == 0 || link.generation > 15 || link.lanes == 0) return std::nullopt;
  return link;
}

void add_memory_errors(Device device, RunContext& context) {
  void* handle = nvml_device(device);
  unsigned mode = 0;
  unsigned next_mode = 0;
  const int status = nvml_status("nvmlDeviceGetEccMode", handle, &mode, &next_mode);
  if (status == nvml_success) context["gpu_ecc"] = mode != 0 ? "on" : "off";
  // A virtual GPU may refuse the question though its memory has ECC.
  if (status == nvml_not_supported && device.attribute(cudaDevAttrEccEnabled) == 0)
    context["gpu_ecc"] = "none";
  if (const auto shipped = ask("nvmlDeviceGetDefaultEccMode", device))
    context["gpu_ecc_default"] = *shipped != 0 ? "on" : "off";

  constexpr int since_driver_loaded = 0;
  for (const auto& [kind, key] :
       {std::pair{0, "gpu_ecc_corrected"}, std::pair{1, "gpu_ecc_uncorrected"}}) {
    if (const auto errors = ask<unsigned long long>("nvmlDeviceGetTotalEccErrors", device, kind,
                                                    since_driver_loaded)) {
      context[key] = std::to_string(*errors);
    }
  }

  unsigned corrected = 0;
  unsigned uncorrected = 0;
  unsigned pending = 0;
  unsigned failed = 0;
  if (nvml("nvmlDeviceGetRemappedRows", handle, &corrected, &uncorrected, &pending, &failed)) {
    context["gpu_remapped_rows"] = std::to_string(corrected + uncorrected);
    context["gpu_remapping"] = pending != 0 ? "pending" : "settled";
    if (failed != 0) context["gpu_remapping"] = "failed";
  } else if (device.attribute(cudaDevAttrComputeCapabilityMajor) < 8) {
    // Before Ampere, a GPU retired whole pages instead.
    if (const auto retiring = ask("nvmlDeviceGetRetiredPagesPendingStatus", device))
      context["gpu_remapping"] = *retiring != 0 ? "pending" : "settled";
  }
}

/// How long each cause has held the clocks down. Two readings tell what did so between them.
void add_throttled_times(Device device, RunContext& context) {
  struct Violation {
    unsigned long long read_at;
    unsigned long long nanoseconds;
  };
  for (const auto& [policy, key] :
       {std::pair{0, "gpu_power_throttled_ns"}, std::pair{1, "gpu_heat_throttled_ns"}}) {
    if (const auto held = ask<Violation>("nvmlDeviceGetViolationStatus", device, policy))
      context[key] = std::to_string(held->nanoseconds);
  }
}

/// Outside the host's, NVML may list only the processes of this container.
void add_pid_namespace(RunContext& context) {
  constexpr ino_t of_the_host = 0xEFFFFFFC;  // Linux's PROC_PID_INIT_INO.
  struct stat status{};
  if (stat("/proc/self/ns/pid", &status) == 0)
    context["pid_namespace"] = status.st_ino == of_the_host ? "host" : "own";
}

}  // namespace

std::string pci_address(Device device) {
  char address[32] = {};
  check(cudaDeviceGetPCIBusId(address, sizeof address, device.index()), "cudaDeviceGetPCIBusId");
  return address;
}

std::string uuid_text(const char* kind, const cudaUUID_t& uuid) {
  std::ostringstream text;
  text << kind << std::hex << std::setfill('0');
  for (std::size_t i = 0; i < sizeof uuid.bytes; ++i) {
    if (i % 2 == 0 && i != 2 && i <= 10) text << '-';
    text << std::setw(2) << int{static_cast<unsigned char>(uuid.bytes[i])};
  }
  return text.str();
}

double PcieLink::peak_bytes_per_second() const noexcept {
  const double lane =
      generation <= 2 ? 0.25e9 * generation : 1e9 * 128 / 130 * (1U << (generation - 3));
  return lane * lanes;
}

std::string PcieLink::name() const {
  return "Gen" + std::to_string(generation) + " x" + std::to_string(lanes);
}

PcieLink PcieLink::within(PcieLink other) const noexcept {
  return {std::min(generation, other.generation), std::min(lanes, other.lanes)};
}

std::optional<PcieLink> current_link(Device device) {
  return link_of(ask("nvmlDeviceGetCurrPcieLinkGeneration", device),
                 ask("nvmlDeviceGetCurrPcieLinkWidth", device));
}

std::optional<PcieLink> card_link(Device device) {
  const auto generation = ask("nvmlDeviceGetGpuMaxPcieLinkGeneration", device);
  return link_of(generation ? generation : slot_generation(device),
                 ask("nvmlDeviceGetMaxPcieLinkWidth", device));
}

std::optional<unsigned> slot_generation(Device device) {
  return ask("nvmlDeviceGetMaxPcieLinkGeneration", device);
}

bool has_chip_to_chip_link(Device device) {
  return ask("nvmlDeviceGetC2cModeInfoV", device).value_or(0) != 0;
}

std::optional<std::string> throttle_causes(Device device) {
  using Bits = unsigned long long;
  constexpr std::pair<Bits, const char*> causes[] = {
      {0x4, "power cap"}, {0x8, "hardware slowdown"}, {0x20 | 0x40, "heat"}, {0x80, "power brake"}};
  auto reasons = ask<Bits>("nvmlDeviceGetCurrentClocksEventReasons", device);
  if (!reasons) reasons = ask<Bits>("nvmlDeviceGetCurrentClocksThrottleReasons", device);
  if (!reasons) return std::nullopt;
  std::string text;
  for (const auto& [bits, cause] : causes) {
    if ((*reasons & bits) != 0) text += (text.empty() ? "" : ", ") + std::string{cause};
  }
  return text;
}

void add_driver_readings(Device device, RunContext& context) {
  const bool knows_gpu = nvml_device(device) != nullptr;  // This also starts NVML.
  std::array<char, 96> release{};
  if (nvml("nvmlSystemGetDriverVersion", release.data(), unsigned{release.size() - 1}))
    context["gpu_driver_release"] = release.data();
  if (!knows_gpu) return;
  add_pid_namespace(context);
  if (const auto causes = throttle_causes(device))
    context["gpu_throttle"] = causes->empty() ? "none" : *causes;
  if (const auto replays = ask("nvmlDeviceGetPcieReplayCounter", device))
    context["pcie_replays"] = std::to_string(*replays);
  add_memory_errors(device, context);
  add_throttled_times(device, context);
}

Neighbours neighbours_on(Device device) {
  void* handle = nvml_instance(device);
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
