#pragma once

#include <optional>
#include <string>

#include <allocbench/cuda/device.hpp>

#include "machine.hpp"

namespace allocbench::detail {

struct PcieLink {
  unsigned generation = 0;
  unsigned lanes = 0;

  /// In one direction, after line coding and before packet overhead.
  double peak_bytes_per_second() const noexcept;
  /// Such as "Gen5 x16".
  std::string name() const;
  /// The best that two ends of one link can agree on.
  PcieLink within(PcieLink other) const noexcept;
};

/// Such as "0000:4C:00.0". Linux writes it in lower case.
std::string pci_address(Device device);
/// As nvidia-smi writes it. `kind` is "GPU" or "MIG".
std::string uuid_text(const char* kind, const cudaUUID_t& uuid);

// These ask NVML, which is loaded at first use and may be missing. They never change a setting.

/// The link as it runs now. An idle GPU lowers its generation, and some lower their width.
std::optional<PcieLink> current_link(Device device);
/// The most that the card can do, whatever its slot.
std::optional<PcieLink> card_link(Device device);
/// The newest generation that both the card and its slot support.
std::optional<unsigned> slot_generation(Device device);
/// Whether the GPU is joined to the CPU by NVLink-C2C, as on Grace.
bool has_chip_to_chip_link(Device device);

/// What is holding the clocks down now, such as "power cap". Empty if nothing is.
std::optional<std::string> throttle_causes(Device device);
/// Adds the driver's release, the GPU's counts of errors and whether this is a container, leaving
/// out what cannot be read.
void add_driver_readings(Device device, RunContext& context);

/// How many other processes have a CUDA context on the GPU, or on this MIG instance of it,
/// given that this one has.
struct Neighbours {
  unsigned count = 0;
  const char* unknown_because = nullptr;
};
Neighbours neighbours_on(Device device);

}  // namespace allocbench::detail
