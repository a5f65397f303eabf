#include <filesystem>
#include <fstream>
#include <string>

#include <unistd.h>

#include <allocbench/system/limits.hpp>

#include "support.hpp"

namespace {

namespace ab = allocbench;
using namespace support;

/// A made-up /sys/devices/system/cpu.
class LastLevelCache : public testing::Test {
 protected:
  ~LastLevelCache() override { std::filesystem::remove_all(root_); }

  void add(int cpu, int index, int level, const char* type, const char* size) const {
    const auto folder =
        root_ / ("cpu" + std::to_string(cpu)) / "cache" / ("index" + std::to_string(index));
    std::filesystem::create_directories(folder);
    std::ofstream{folder / "level"} << level << '\n';
    std::ofstream{folder / "type"} << type << '\n';
    if (size != nullptr) std::ofstream{folder / "size"} << size << '\n';
  }
  void add_private_caches(int cpu) const {
    add(cpu, 0, 1, "Data", "48K");
    add(cpu, 1, 1, "Instruction", "64K");
    add(cpu, 2, 2, "Unified", "2048K");
  }
  std::size_t of(int cpu, std::size_t reported) const {
    return ab::detail::cache_bytes_of(root_.string(), cpu, reported);
  }

 private:
  std::filesystem::path root_ = testing::TempDir() + "allocbench_sysfs_" + std::to_string(getpid());
};

TEST_F(LastLevelCache, IsTheOneThatThisCpuSharesAndNotTheWholeSockets) {
  for (const int cpu : {0, 8}) add_private_caches(cpu);
  add(0, 3, 3, "Unified", "32768K");
  add(8, 3, 3, "Unified", "98304K");
  EXPECT_EQ(of(0, 320 * mib), 32 * mib);
  EXPECT_EQ(of(8, 320 * mib), 96 * mib);
}

TEST_F(LastLevelCache, IsKnownWhereTheCLibraryReportsNone) {
  add_private_caches(0);
  add(0, 3, 3, "Unified", "116736K");
  EXPECT_EQ(of(0, 0), 114 * mib);
}

TEST_F(LastLevelCache, IsTheSecondLevelWhereThereIsNoThird) {
  add_private_caches(0);
  EXPECT_EQ(of(0, 0), 2 * mib);
}

TEST_F(LastLevelCache, GoesByLevelAndLeavesOutInstructions) {
  add(0, 0, 3, "Unified", "1024K");
  add(0, 1, 2, "Unified", "2048K");
  add(0, 2, 4, "Instruction", "4096K");
  EXPECT_EQ(of(0, 0), mib);
}

TEST_F(LastLevelCache, IsTheCLibrarysWhereAVirtualMachineHidesIt) {
  EXPECT_EQ(of(0, 300 * mib), 300 * mib);
  EXPECT_EQ(of(0, 0), 0U);
  add_private_caches(0);
  EXPECT_EQ(of(0, 300 * mib), 300 * mib);
  add(0, 3, 3, "Unified", nullptr);
  EXPECT_EQ(of(0, 300 * mib), 300 * mib);
  EXPECT_EQ(of(0, 0), 0U);
}

TEST(ControlGroup, CreditsTheCacheOfItsDescendantsInBothVersions) {
  const std::string group =
      testing::TempDir() + "allocbench_group_" + std::to_string(getpid()) + "/";
  std::filesystem::create_directories(group);
  std::ofstream{group + "memory.max"} << "max\n";
  EXPECT_EQ(ab::detail::room_in_group(group), std::nullopt);

  std::ofstream{group + "memory.limit_in_bytes"} << "8000\n";
  std::ofstream{group + "memory.usage_in_bytes"} << "7990\n";
  std::ofstream{group + "memory.stat"}
      << "inactive_file 1\nactive_file 2\ntotal_inactive_file 6000\ntotal_active_file 1000\n";
  EXPECT_EQ(ab::detail::room_in_group(group), 7010);

  std::ofstream{group + "memory.max"} << "500\n";
  std::ofstream{group + "memory.current"} << "400\n";
  EXPECT_EQ(ab::detail::room_in_group(group), 103);
  std::filesystem::remove_all(group);
}

}  // namespace
