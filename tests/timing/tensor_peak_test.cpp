#include <array>

#include <gmock/gmock.h>

#include <allocbench/tensor/tensor.hpp>

#include "timing/peak_memory.hpp"

namespace {

namespace ab = allocbench;

/// Passes for device memory, which nothing here touches.
struct MadeUpDeviceMemory {
  void* allocate(ab::StreamRef /*stream*/, std::size_t /*bytes*/, std::size_t /*alignment*/) {
    return &addresses.at(used++);
  }
  void deallocate(ab::StreamRef /*stream*/, void* /*pointer*/, std::size_t /*bytes*/,
                  std::size_t /*alignment*/) {}
  std::array<char, 3> addresses{};
  std::size_t used = 0;
};

TEST(PeakMemory, CountsDeviceTensorsOfAnyAllocator) {
  MadeUpDeviceMemory memory;
  const ab::StreamRef stream{nullptr, ab::Device::cuda(0)};
  EXPECT_EQ(ab::detail::watched_peak([&] {
              const auto on_host = ab::empty<char>({5000}, ab::MemoryKind::pageable);
              const auto held = ab::empty<float>({100}, stream, memory);
              ab::empty<char>({30}, stream, memory);
              ab::empty<char>({20}, stream, memory);
            }).bytes,
            430U);
}

}  // namespace
