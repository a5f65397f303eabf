#include <memory>
#include <new>

#include <gmock/gmock.h>

#include <allocbench/bench/verify.hpp>
#include <allocbench/suite/stream_order.hpp>
#include <allocbench/tensor/tensor.hpp>

#include "support.hpp"

namespace stream_order_test {

namespace ab = allocbench;
using StreamOrder = support::NeedsGpu;

/// Has one block, which it gives for no request under 1 KiB.
struct OneBlock {
  static constexpr std::size_t block_bytes = 4096;

  void* allocate(cudaStream_t stream, std::size_t bytes, std::size_t /*alignment*/) {
    const bool is_kept = keeps_for_its_stream && freed_on != nullptr && freed_on != stream;
    if (is_live || is_kept || bytes < 1024) throw std::bad_alloc{};
    is_live = true;
    return block.data();
  }
  void deallocate(cudaStream_t stream, void* /*pointer*/, std::size_t /*bytes*/,
                  std::size_t /*alignment*/) {
    is_live = false;
    freed_on = stream;
  }

  ab::Tensor<char> block = ab::empty<char>({block_bytes}, ab::MemoryKind::device);
  bool keeps_for_its_stream = false;
  bool is_live = false;
  cudaStream_t freed_on = nullptr;
};

/// Asks first for a size that the allocator refuses, and then for more blocks than it has.
void verify_order(const std::shared_ptr<OneBlock>& allocator) {
  const ab::Stream busy;
  const ab::Stream other;
  const ab::AllocatorEntry entry{
      "one_block", [&](const ab::AllocatorNeeds&) { return ab::AnyAllocator{allocator}; }};
  ab::verify_stream_order(entry, {busy.device(), support::mib, support::mib, 2},
                          {256, 1024, OneBlock::block_bytes}, busy, other);
}

TEST_F(StreamOrder, ARaceIsFoundInAnAllocatorThatRunsOut) {
  EXPECT_THAT([] { verify_order(std::make_shared<OneBlock>()); },
              testing::ThrowsMessage<ab::Mismatch>(testing::HasSubstr("still busy")));
}

TEST_F(StreamOrder, RunningOutIsNoRace) {
  const auto allocator = std::make_shared<OneBlock>();
  allocator->keeps_for_its_stream = true;
  verify_order(allocator);
  EXPECT_NE(allocator->freed_on, nullptr);
  EXPECT_FALSE(allocator->is_live);
}

}  // namespace stream_order_test
