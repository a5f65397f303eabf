// RMM brings its own CCCL, so nothing here may include the toolkit's.
#include <rmm/mr/cuda_memory_resource.hpp>
#include <rmm/mr/pool_memory_resource.hpp>

#include "family.hpp"

namespace allocbench::suite {
namespace {

/// RMM's pool over cudaMalloc, grown from nothing like the others.
class RmmPool : public rmm::mr::pool_memory_resource {
 public:
  RmmPool() : pool_memory_resource(rmm::mr::cuda_memory_resource{}, 0) {}
  std::size_t reserved_bytes() const noexcept { return pool_size(); }
};

}  // namespace

void add_rmm_pool(Suite& suite) {
  suite.add_allocator("rmm_pool", [](Device device) {
    const DeviceGuard guard{device};
    return RmmPool{};
  });
}

}  // namespace allocbench::suite
