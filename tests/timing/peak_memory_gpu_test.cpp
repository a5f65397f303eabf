#include <thread>

#include <gmock/gmock.h>

#include <allocbench/allocbench.hpp>
#include <allocbench/cuda/detail/driver.hpp>
#include <allocbench/memory/malloc_async.hpp>
#include <allocbench/timing/workload.hpp>

#include "support.hpp"
#include "timing/peak_memory.hpp"

namespace {

namespace ab = allocbench;

class OperationPeak : public support::NeedsGpu {
 protected:
  static constexpr std::size_t block_bytes = std::size_t{4} << 20;

  static ab::detail::PeakMemory read(ab::Workload workload) {
    workload.run(1);
    return ab::detail::device_peak(ab::Device::current(), [&] { workload.run(1); });
  }

  static std::size_t peak_of(ab::Workload workload) {
    const ab::detail::PeakMemory peak = read(std::move(workload));
    EXPECT_TRUE(peak.is_whole);
    return peak.bytes;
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

TEST_F(OperationPeak, CountsAPrivatePoolAndTheCurrentOneOnce) {
  const ab::Stream stream;
  for (const auto threshold : {ab::MallocAsync::keep_everything, ab::MallocAsync::keep_nothing}) {
    ab::MallocAsync pool{stream.device(), threshold};
    for (const std::size_t bytes : {block_bytes, 16 * block_bytes}) {
      EXPECT_EQ(peak_of([&] { pool.deallocate(stream, pool.allocate(stream, bytes), bytes); }),
                bytes);
      EXPECT_EQ(peak_of([&] { ab::empty<char>({bytes}, stream, pool); }), bytes);
    }
  }
  cudaMemPool_t current = nullptr;
  ab::check(cudaDeviceGetMemPool(&current, stream.device().index()), "cudaDeviceGetMemPool");
  EXPECT_EQ(peak_of([&] {
              void* pointer = nullptr;
              ab::check(cudaMallocFromPoolAsync(&pointer, block_bytes, current, stream),
                        "allocating");
              ab::check(cudaFreeAsync(pointer, stream), "cudaFreeAsync");
            }),
            block_bytes);
}

TEST_F(OperationPeak, LeavesOutPinnedMemory) {
  const ab::Stream stream;
  ab::HugeRegistered registered;
  EXPECT_EQ(peak_of([&] { ab::empty<char>({block_bytes}, ab::MemoryKind::pinned); }), 0U);
  EXPECT_EQ(peak_of([&] { ab::empty<char>({block_bytes}, stream, registered); }), 0U);
}

// The linker no more wraps the driver's calls than it does a shared library's.
TEST_F(OperationPeak, KnowsOfAllocationsThatItCannotHear) {
  const ab::Stream stream;
  ab::MallocAsync pool;
  cudaMemPool_t handle = nullptr;
  CUdeviceptr block = 0;
  void* own = pool.allocate(stream, block_bytes);
  ALLOCBENCH_DRIVER_FUNCTION(cuPointerGetAttribute)(static_cast<void*>(&handle),
                                                    CU_POINTER_ATTRIBUTE_MEMPOOL_HANDLE,
                                                    reinterpret_cast<CUdeviceptr>(own));
  pool.deallocate(stream, own, block_bytes);
  const auto from_driver = [&] {
    ASSERT_EQ(ALLOCBENCH_DRIVER_FUNCTION(cuMemAlloc)(&block, block_bytes), CUDA_SUCCESS);
    ALLOCBENCH_DRIVER_FUNCTION(cuMemFree)(block);
  };
  const auto from_private_pool = [&] {
    ASSERT_EQ(
        ALLOCBENCH_DRIVER_FUNCTION(cuMemAllocFromPoolAsync)(&block, block_bytes, handle, stream),
        CUDA_SUCCESS);
    ALLOCBENCH_DRIVER_FUNCTION(cuMemFreeAsync)(block, stream);
  };
  const auto make_tensor = [&] { ab::empty<char>({block_bytes}, stream); };
  EXPECT_FALSE(read(from_driver).is_whole);
  EXPECT_FALSE(read(from_private_pool).is_whole);
  EXPECT_FALSE(read([&] { std::thread{make_tensor}.join(); }).is_whole);
  const ab::detail::PeakMemory mixed = read([&] {
    make_tensor();
    from_driver();
  });
  EXPECT_EQ(mixed.bytes, block_bytes);
  EXPECT_FALSE(mixed.is_whole);
}

}  // namespace
