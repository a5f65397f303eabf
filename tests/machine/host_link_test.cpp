#include "machine/host_link.hpp"

#include <fstream>
#include <initializer_list>
#include <utility>

#include <gtest/gtest.h>
#include <unistd.h>

namespace {

using allocbench::detail::RunContext;

/// What is read of a GPU in a made-up sysfs, given each port's speed and width from the CPU down.
RunContext ports_above(std::initializer_list<std::pair<const char*, int>> ports) {
  const std::filesystem::path root = testing::TempDir() + "sysfs-" + std::to_string(getpid());
  std::filesystem::path folder = root;
  for (const auto& [speed, width] : ports) {
    std::filesystem::create_directories(folder /= "port");
    std::ofstream{folder / "max_link_speed"} << speed << '\n';
    std::ofstream{folder / "max_link_width"} << width << '\n';
  }
  std::filesystem::create_directories(folder / "gpu");
  std::filesystem::create_directory_symlink(folder / "gpu", root / "by_address");
  RunContext context = allocbench::detail::describe_ports(root / "by_address");
  std::filesystem::remove_all(root);
  return context;
}

TEST(Ports, GiveTheSlotAndTheNarrowestLinkAboveIt) {
  EXPECT_EQ(
      ports_above({{"16.0 GT/s PCIe", 16}, {"32.0 GT/s PCIe", 8}, {"32.0 GT/s PCIe", 16}}),
      (RunContext{{"pcie_slot_link_max", "Gen5 x16"}, {"pcie_upstream_link_max", "Gen4 x8"}}));
  EXPECT_EQ(ports_above({{"8 GT/s", 4}}),
            (RunContext{{"pcie_slot_link_max", "Gen3 x4"}, {"pcie_upstream_link_max", "Gen3 x4"}}));
}

TEST(Ports, AreUnknownWhereAVirtualMachineHidesThem) {
  const RunContext unknown{{"pcie_upstream_link_max", "unknown"}};
  EXPECT_EQ(ports_above({}), unknown);
  EXPECT_EQ(ports_above({{"Unknown", 255}}), unknown);
  EXPECT_EQ(allocbench::detail::describe_ports("/no/such/gpu"), unknown);
}

TEST(Ports, ExplainALinkThatIsLessThanTheCardCanDo) {
  RunContext context{{"pcie_link", "Gen4 x8"}, {"pcie_link_max", "Gen5 x16"}};
  context["pcie_slot_generation"] = "4";
  EXPECT_NE(allocbench::detail::link_gap(context), "");
  context["pcie_slot_link_max"] = "Gen5 x8";
  EXPECT_EQ(allocbench::detail::link_gap(context), "");
}

}  // namespace
