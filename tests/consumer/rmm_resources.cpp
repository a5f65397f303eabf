// Memory resources of RMM and of the CCCL that it bundles, added with no adapter.

#include <cuda/memory_pool>
#include <rmm/mr/arena_memory_resource.hpp>
#include <rmm/mr/cuda_memory_resource.hpp>

#include <allocbench/bench/run.hpp>
#include <allocbench/bench/suite.hpp>

namespace ab = allocbench;

int main(int argc, char** argv) {
  return ab::run(argc, argv, [] {
    ab::Suite suite;
    suite.add_allocator("rmm_arena", [](ab::Device) {
      return rmm::mr::arena_memory_resource{rmm::mr::cuda_memory_resource{}};
    });
    suite.add_allocator("cccl_pool", [](ab::Device device) {
      return cuda::device_memory_pool{cuda::device_ref{device.index()}};
    });
    suite.register_families({{"alloc"}});
  });
}
