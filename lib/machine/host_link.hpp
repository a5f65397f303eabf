#pragma once

#include <filesystem>
#include <optional>
#include <string>

#include "gpu_monitor.hpp"
#include "machine.hpp"

namespace allocbench::detail {

/// What joins a GPU to its host.
struct HostLink {
  std::string kind;                   ///< "pcie", "c2c" or "integrated".
  std::optional<PcieLink> running{};  ///< While copies were crossing it.
  std::optional<PcieLink> card{};
  std::optional<unsigned> slot_generation{};
  double seen_bytes_per_second = 0;  ///< Those copies went at least this fast.
  RunContext ports{};                ///< From `describe_ports`.
};

/// Uploads for a few milliseconds, or for half a second if the link stays below its best.
HostLink read_host_link(Device device);

RunContext describe_link(const HostLink& link);
/// The best of the GPU's slot, and of the narrowest link on its way to the CPU. `gpu` is its folder
/// in sysfs, which lies within those of the ports above it. A virtual machine may show none.
RunContext describe_ports(const std::filesystem::path& gpu);
/// A warning if the context's link is less than its card and its slot can do. Or else empty.
std::string link_gap(const RunContext& context);

}  // namespace allocbench::detail
