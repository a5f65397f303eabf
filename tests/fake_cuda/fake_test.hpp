#pragma once

#include <string>
#include <vector>

#include <allocbench/memory/allocator.hpp>

#include "fake_cuda/fake_cuda.hpp"
#include "support.hpp"

namespace support {

/// Fails a test that leaves any CUDA resource alive.
class LeaksNothing : public testing::Test {
 protected:
  void TearDown() override {
    fake_cuda::reset();
    EXPECT_EQ(fake_cuda::describe(fake_cuda::resources()), before_);
  }

 private:
  std::string before_ = fake_cuda::describe(fake_cuda::resources());
};

/// The default machine, with one thing changed.
template <class Value, class Given>
void set_machine(Value fake_cuda::Machine::* setting, Given value) {
  fake_cuda::Machine machine;
  machine.*setting = value;
  fake_cuda::configure(machine);
}

/// The GPU that really holds this memory.
inline int device_holding(const void* pointer) {
  cudaPointerAttributes attributes{};
  EXPECT_EQ(cudaPointerGetAttributes(&attributes, pointer), cudaSuccess);
  return attributes.type == cudaMemoryTypeDevice ? attributes.device : -1;
}

/// Allocates, queues a write and frees.
inline void* use(allocbench::AllocatorRef allocator, allocbench::StreamRef stream,
                 std::size_t bytes) {
  void* block = allocator.allocate(stream, bytes);
  fake_cuda::launch_writer(stream, block, bytes);
  allocator.deallocate(stream, block, bytes);
  return block;
}

}  // namespace support
