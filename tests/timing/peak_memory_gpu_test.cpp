#include <gmock/gmock.h>

#include <allocbench/allocbench.hpp>

#include "support.hpp"
#include "timing/peak_memory.hpp"

namespace {

namespace ab = allocbench;

class OperationPeak : public support::NeedsGpu {
 protected:
  static constexpr std::size_t block_bytes = std::size_t{4} << 20;

  static std::size_t peak_of(ab::Workload workload) {
    workload.run(1);
    return ab::detail::operation_peak_bytes(workload, ab::Device::current());
  }
};

TEST_F(OperationPeak, CountsTensorsOnceWhateverTheirAllocator) {
  const ab::Stream stream;
  ab::Pool pool;
  const auto held = ab::empty<char>({block_bytes}, stream);
  EXPECT_EQ(peak_of([] {}), 0U);
  EXPECT_EQ(peak_of([&] { ab::empty<char>({block_bytes}, stream); }), block_bytes);
  EXPECT_EQ(peak_of([&] {
              ab::empty<char>({block_bytes}, stream, pool);
              const auto first = ab::empty<char>({block_bytes}, stream, pool);
              const auto second = ab::empty<char>({block_bytes}, stream, pool);
            }),
            2 * block_bytes);
}

TEST_F(OperationPeak, CountsCudasOwnAllocators) {
  const ab::Stream stream;
  void* pointer = nullptr;
  EXPECT_EQ(peak_of([&] {
              ab::check(cudaMalloc(&pointer, block_bytes), "cudaMalloc");
              ab::check(cudaFree(pointer), "cudaFree");
            }),
            block_bytes);
  for (const std::size_t bytes : {2 * block_bytes, block_bytes}) {
    EXPECT_EQ(peak_of([&] {
                ab::check(cudaMallocAsync(&pointer, bytes, stream), "cudaMallocAsync");
                ab::check(cudaFreeAsync(pointer, stream), "cudaFreeAsync");
              }),
              bytes);
  }
}

}  // namespace
