#pragma once

#include <optional>

#include <allocbench/cuda/device.hpp>

namespace allocbench::detail {

struct PcieLink {
  unsigned generation = 0;
  unsigned lanes = 0;

  /// In one direction, after line coding and before packet overhead.
  double peak_bytes_per_second() const noexcept;
};

// These ask NVML, which is loaded at first use and may be missing. They never change a setting.

/// The fastest link that the GPU and the host share.
std::optional<PcieLink> pcie_link(Device device);
/// Whether power or heat is holding the clocks down now. False if that cannot be known.
bool is_throttled(Device device);

/// How many other processes have a CUDA context on the GPU, given that this one has.
struct Neighbours {
  unsigned count = 0;
  const char* unknown_because = nullptr;
};
Neighbours neighbours_on(Device device);

}  // namespace allocbench::detail
