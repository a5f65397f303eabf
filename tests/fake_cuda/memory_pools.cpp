// The stream-ordered allocator. A freed block is reused whole, by a request of the same size.

#include "state.hpp"

namespace fake_cuda {
namespace {

MemoryPool& find_pool(cudaMemPool_t handle) {
  const auto found = state().pools.find(handle);
  require_valid(found != state().pools.end() && !found->second.destroyed,
                "use of a destroyed or unknown memory pool");
  return found->second;
}

void trim(MemoryPool& pool, std::uint64_t keep) {
  for (auto block = pool.freed.begin(); block != pool.freed.end() && pool.reserved > keep;) {
    if (!block->second.reached()) {
      ++block;
      continue;
    }
    pool.reserved -= state().regions.at(block->first).bytes;
    release_device_memory(block->first);
    block = pool.freed.erase(block);
  }
}

std::uintptr_t take_block(MemoryPool& pool, const Stream& stream, std::size_t bytes) {
  for (auto block = pool.freed.begin(); block != pool.freed.end(); ++block) {
    const std::uintptr_t address = block->first;
    if (state().regions.at(address).bytes == bytes && is_ordered_before(block->second, stream)) {
      pool.freed.erase(block);
      return address;
    }
  }
  if (state().used_bytes[pool.device] + bytes > state().machine.memory_bytes) trim(pool, 0);
  const std::uintptr_t address = allocate_device_memory(Region::Kind::pooled, pool.device, bytes);
  pool.reserved += bytes;
  return address;
}

/// Allocating and freeing count as writes, so that a use outside their order is caught.
Mark enqueue_boundary(const StreamPtr& stream, std::uintptr_t address, std::size_t bytes) {
  Operation boundary;
  boundary.accesses = {{address, bytes, /*writes=*/true}};
  return enqueue(stream, std::move(boundary));
}

}  // namespace

void trim_memory_pools() {
  auto& pools = state().pools;
  for (auto entry = pools.begin(); entry != pools.end();) {
    MemoryPool& pool = entry->second;
    trim(pool, pool.destroyed ? 0 : pool.release_threshold);
    entry = pool.destroyed && pool.reserved == 0 ? pools.erase(entry) : std::next(entry);
  }
}

}  // namespace fake_cuda

using namespace fake_cuda;

cudaError_t cudaMemPoolCreate(cudaMemPool_t* handle, const cudaMemPoolProps* properties) {
  return entry_point(__func__, [&] {
    require(properties->allocType == cudaMemAllocationTypePinned &&
            properties->location.type == cudaMemLocationTypeDevice);
    require_device(properties->location.id);
    *handle = new_handle<cudaMemPool_t>();
    state().pools[*handle].device = properties->location.id;
  });
}

cudaError_t cudaDeviceGetDefaultMemPool(cudaMemPool_t* handle, int device) {
  return entry_point(__func__, [&] {
    require_device(device);
    *handle = reinterpret_cast<cudaMemPool_t>(static_cast<std::uintptr_t>(device) + 1);
    state().pools[*handle].device = device;
    state().pools[*handle].is_default = true;
  });
}

cudaError_t cudaMemPoolDestroy(cudaMemPool_t handle) {
  return entry_point(__func__, [&] {
    MemoryPool& pool = find_pool(handle);
    require(!pool.is_default);
    pool.destroyed = true;
    trim_memory_pools();
  });
}

cudaError_t cudaMemPoolSetAttribute(cudaMemPool_t handle, cudaMemPoolAttr attribute, void* value) {
  return entry_point(__func__, [&] {
    require_valid(attribute == cudaMemPoolAttrReleaseThreshold,
                  "the fake runtime does not model this attribute");
    find_pool(handle).release_threshold = *static_cast<std::uint64_t*>(value);
  });
}

cudaError_t cudaMemPoolGetAttribute(cudaMemPool_t handle, cudaMemPoolAttr attribute, void* value) {
  return entry_point(__func__, [&] {
    const MemoryPool& pool = find_pool(handle);
    const bool threshold = attribute == cudaMemPoolAttrReleaseThreshold;
    require_valid(threshold || attribute == cudaMemPoolAttrReservedMemCurrent,
                  "the fake runtime does not model this attribute");
    *static_cast<std::uint64_t*>(value) = threshold ? pool.release_threshold : pool.reserved;
  });
}

cudaError_t cudaMallocFromPoolAsync(void** pointer, std::size_t bytes, cudaMemPool_t handle,
                                    cudaStream_t on) {
  return entry_point(__func__, [&] {
    const StreamPtr stream = find_stream(on);
    MemoryPool& pool = find_pool(handle);
    if (stream->capture == nullptr) unsafe_call();
    *pointer = nullptr;
    if (bytes == 0) return;
    const std::uintptr_t address = take_block(pool, *stream, bytes);
    Region& region = state().regions.at(address);
    region.accessible = true;
    region.pool = handle;
    enqueue_boundary(stream, address, bytes);
    *pointer = reinterpret_cast<void*>(address);
  });
}

cudaError_t cudaFreeAsync(void* pointer, cudaStream_t on) {
  return entry_point(__func__, [&] {
    const StreamPtr stream = find_stream(on);
    if (pointer == nullptr) return;
    if (stream->capture == nullptr) unsafe_call();
    const auto found = state().regions.find(address_of(pointer));
    require_valid(found != state().regions.end() && found->second.kind == Region::Kind::pooled &&
                      found->second.accessible,
                  "the pointer is not the start of a live block of a memory pool");
    Region& region = found->second;
    state().pools.at(region.pool).freed[found->first] =
        enqueue_boundary(stream, found->first, region.bytes);
    region.accessible = false;
  });
}
