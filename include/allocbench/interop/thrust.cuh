#pragma once

#include <cstddef>

#include <thrust/system/cuda/execution_policy.h>

#include <allocbench/memory/allocator.hpp>

namespace allocbench {

/// Gives Thrust its temporary memory from an allocator.
struct ThrustAllocator {
  using value_type = char;
  StreamRef stream;
  AllocatorRef allocator;

  char* allocate(std::ptrdiff_t bytes) const {
    return static_cast<char*>(allocator.allocate(stream, static_cast<std::size_t>(bytes)));
  }
  void deallocate(char* pointer, std::size_t bytes) const noexcept {
    allocator.deallocate(stream, pointer, bytes);
  }
};

/// A Thrust policy that runs on `stream`, whose device must be current, and waits only where an
/// algorithm returns a value: `thrust::sort(ab::thrust_policy(stream, pool), t.begin(), t.end())`.
inline auto thrust_policy(StreamRef stream, AllocatorRef scratch) {
  return thrust::cuda::par_nosync(ThrustAllocator{stream, scratch}).on(stream.get());
}

inline auto thrust_policy(StreamRef stream) { return thrust::cuda::par_nosync.on(stream.get()); }

}  // namespace allocbench

// A container would take ThrustAllocator's plain pointers for host memory, and crash.
THRUST_NAMESPACE_BEGIN
template <class T, class Allocator>
class device_vector;
template <class T>
class device_vector<T, ::allocbench::ThrustAllocator> {
  static_assert(sizeof(T) == 0,
                "ThrustAllocator is for an algorithm's temporary memory: use "
                "allocbench::DeviceVector, from <allocbench/interop/thrust_vector.cuh>");
};
THRUST_NAMESPACE_END
