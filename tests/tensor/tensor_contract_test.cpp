// Shapes and tensors.

#include <filesystem>
#include <limits>
#include <numeric>
#include <optional>

#include <unistd.h>

#include <allocbench/layout/strided.hpp>
#include <allocbench/pool/pool.hpp>
#include <allocbench/tensor/copy.hpp>

#include "support.hpp"

namespace {

namespace ab = allocbench;
using namespace support;
using ab::MemoryKind;
using testing::AllOf;
using testing::Each;
using testing::HasSubstr;

TEST(Shapes, KnowTheirSizeAndOffsets) {
  const ab::Shape shape{2, 3, 4};
  EXPECT_EQ(shape.name(), "2x3x4");
  EXPECT_EQ(shape.bytes(4), 96U);
  EXPECT_EQ(shape.offset(1, 2, 3), 23U);
  EXPECT_EQ(shape, (ab::Shape{std::vector<std::int64_t>{2, 3, 4}}));
  EXPECT_NE(shape, (ab::Shape{4, 3, 2}));
  EXPECT_EQ(ab::Shape{}.size(), 0U);
  EXPECT_EQ((ab::Shape{500'000, 1000}.bytes(16)), 8'000'000'000U);
}

TEST(Shapes, RefuseIndicesOutsideThem) {
  const ab::Shape shape{2, 3};
  EXPECT_THAT(message_of<std::out_of_range>([&] { shape.offset(0, 3); }),
              HasSubstr("index (0, 3) is outside shape 2x3"));
  EXPECT_THROW(shape.offset(-1, 0), std::out_of_range);
  EXPECT_THROW(shape.offset(1), std::out_of_range);
  EXPECT_THROW(shape.offset(0, 0, 0), std::out_of_range);
}

TEST(Shapes, RefuseNegativeAndOverflowingExtents) {
  constexpr std::int64_t huge = std::int64_t{1} << 32;
  EXPECT_THAT(message_of<std::invalid_argument>([] { ab::Shape(3, -2); }), HasSubstr("-2"));
  EXPECT_THAT(message_of<std::length_error>([&] { ab::Shape(huge, huge); }), HasSubstr("overflow"));
  EXPECT_THROW(ab::Shape{std::numeric_limits<std::size_t>::max()}, std::length_error);
  EXPECT_THROW(ab::Shape(1, 1, 1, 1, 1, 1, 1, 1, 1), std::invalid_argument);
  EXPECT_THROW(ab::empty<double>({huge, huge / 4}, MemoryKind::pageable), std::length_error);
}

TEST(HostTensors, AreIndexedAndCopiedWithNoGpu) {
  auto from = ab::zeros<int>({3, 4}, ab::Device::cpu());
  from.at(2, 1) = 7;
  const auto to = ab::clone(from, MemoryKind::shared);
  EXPECT_EQ(to[9], 7);
  EXPECT_EQ(to.view().matrix()(2, 1), 7);
  EXPECT_EQ(ab::read(to, 2, 1), 7);
  EXPECT_EQ(std::accumulate(to.begin(), to.end(), 0), 7);
  EXPECT_TRUE(to.device().is_cpu());
  EXPECT_EQ(*ab::slice(to, {2, 1}, {1, 3}).data, 7);
  EXPECT_THROW(ab::slice(to, {1, 3}, {0, 1}), std::out_of_range);
  EXPECT_THROW(to.view().part(10, 3), std::out_of_range);
}

TEST(HostTensors, ThatCannotFitThrow) {
  for (const MemoryKind kind : {MemoryKind::pageable, MemoryKind::shared}) {
    EXPECT_THAT(message_of<ab::OutOfMemory>([&] { ab::empty<char>({mib, mib, kib}, kind); }),
                AllOf(HasSubstr("1.0 PiB"), HasSubstr("available")));
  }
}

TEST(HostTensors, LeaveNoNameInSharedMemory) {
  const auto tensor = ab::zeros<char>({kib}, MemoryKind::shared);
  const std::string ours = "allocbench-" + std::to_string(getpid()) + "-";
  for (const auto& entry : std::filesystem::directory_iterator{"/dev/shm"}) {
    EXPECT_THAT(entry.path().string(), testing::Not(HasSubstr(ours)));
  }
}

using TensorContract = NeedsGpu;

TEST_F(TensorContract, ZerosAreZeroInEveryKindOfMemory) {
  const ab::Stream stream;
  for (const MemoryKind kind : all_kinds) {
    const auto tensor = ab::zeros<float>({33, 7}, stream, kind);
    EXPECT_EQ(tensor.kind(), kind);
    EXPECT_EQ(tensor.bytes(), sizeof(float) * 33 * 7);
    EXPECT_EQ(tensor.device(), kind == MemoryKind::device ? stream.device() : ab::Device::cpu());
    const auto host = ab::download(tensor, stream);
    EXPECT_THAT(std::vector<float>(host.begin(), host.end()), Each(0.0F)) << name(kind);
  }
}

TEST_F(TensorContract, ZerosOnADirtiedReusedBlockAreZero) {
  const ab::Stream stream;
  ab::Pool pool;
  auto dirty = ab::empty<int>({1000}, stream, pool);
  const int* address = dirty.data();
  ASSERT_EQ(cudaMemsetAsync(dirty.data(), 0xFF, dirty.bytes(), stream), cudaSuccess);
  dirty.reset();
  const auto clean = ab::zeros<int>({1000}, stream, pool);
  ASSERT_EQ(clean.data(), address);
  const auto host = ab::download(clean, stream);
  EXPECT_THAT(std::vector<int>(host.begin(), host.end()), Each(0));
}

TEST_F(TensorContract, ZeroSizedTensorsWorkEverywhere) {
  const ab::Stream stream;
  for (const MemoryKind from : all_kinds) {
    const auto source = ab::zeros<int>({5, 0}, stream, from);
    EXPECT_EQ(source.begin(), source.end());
    EXPECT_EQ(ab::download(ab::upload(source, stream), stream).shape(), source.shape());
    for (const MemoryKind to : all_kinds) {
      EXPECT_NO_THROW(ab::copy(ab::empty<int>({5, 0}, to), source, stream, ab::Route::staged));
    }
  }
}

TEST_F(TensorContract, MovingHandsTheMemoryOverExactlyOnce) {
  static_assert(!std::is_copy_constructible_v<ab::Tensor<int>>);
  static_assert(std::is_nothrow_move_assignable_v<ab::Tensor<int>>);
  const ab::Stream stream;
  ab::Pool pool;
  {
    auto first = ab::empty<int>({10}, stream, pool);
    const int* address = first.data();
    auto second = ab::empty<int>({20}, stream, pool);
    second = std::move(first);
    const ab::Tensor<int> third{std::move(second)};
    EXPECT_EQ(third.data(), address);
    EXPECT_EQ(pool.stats().live_bytes, 40U);
  }
  EXPECT_EQ(pool.stats().live_blocks, 0U);
  EXPECT_EQ(pool.stats().invalid_frees, 0U);
}

TEST_F(TensorContract, ATensorMayOutliveItsStream) {
  ab::Pool pool;
  auto tensor = ab::zeros<int>({4}, ab::Stream{}, pool);
  EXPECT_EQ(ab::read(tensor, 3), 0);
  tensor.reset();
  pool.trim();
  EXPECT_EQ(pool.reserved_bytes(), 0U);
}

TEST_F(TensorContract, ExhaustionThrowsAndLeavesNothingAllocated) {
  const ab::Stream stream;
  ab::Pool pool{stream.device(), {2 * mib}};
  EXPECT_THROW(ab::zeros<float>({1024, 1024}, stream, pool), ab::OutOfMemory);
  EXPECT_EQ(pool.stats().live_blocks, 0U);
}

TEST_F(TensorContract, MisuseIsExplained) {
  const ab::Stream stream;
  auto device = ab::zeros<int>({2, 3}, stream);
  auto host = ab::zeros<int>({3, 2}, MemoryKind::pageable);
  EXPECT_THAT(message_of<std::invalid_argument>([&] { ab::copy(device, host, stream); }),
              AllOf(HasSubstr("3x2"), HasSubstr("2x3")));
  EXPECT_THROW(ab::copy(host, device), std::invalid_argument);
  EXPECT_THAT(message_of<std::invalid_argument>(
                  [&] { ab::copy(device.view().part(0, 4), device.view().part(2, 4), stream); }),
              HasSubstr("overlapping"));
  EXPECT_THAT(message_of<std::invalid_argument>(
                  [&] { ab::copy(host.view().part(0, 2), device.view().part(0, 2)); }),
              HasSubstr("needs a stream"));
  EXPECT_THAT(message_of<std::logic_error>([&] { device.at(0, 0); }), HasSubstr("download"));
  EXPECT_THROW(ab::read(device, 2, 0), std::out_of_range);
  EXPECT_THROW(ab::upload(host, stream, ab::plain_allocator(MemoryKind::pinned)),
               std::invalid_argument);
  EXPECT_THROW(ab::download(device, stream, MemoryKind::device), std::invalid_argument);
}

}  // namespace
