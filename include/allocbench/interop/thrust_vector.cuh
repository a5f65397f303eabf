#pragma once

#include <cstddef>
#include <type_traits>

#include <thrust/device_malloc_allocator.h>
#include <thrust/device_vector.h>

#include <allocbench/cuda/event.hpp>
#include <allocbench/memory/shape.hpp>
#include <allocbench/tensor/placement.hpp>

namespace allocbench {

/// Gives a Thrust container its memory from an allocator, which must outlive it.
///
/// A container fills and copies itself on the default stream, so its memory is ordered between that
/// stream and `stream`. Work on it may be queued on either.
template <class T>
class VectorAllocator : public thrust::device_malloc_allocator<T> {
  static_assert(alignof(T) <= default_alignment);

 public:
  using propagate_on_container_move_assignment = std::true_type;
  using propagate_on_container_swap = std::true_type;
  using is_always_equal = std::false_type;
  template <class U>
  struct rebind {  // NOLINT(readability-identifier-naming): the standard's name
    using other = VectorAllocator<U>;
  };

  template <class Allocator>
  VectorAllocator(StreamRef stream, Allocator& allocator)
      : placement_(stream, allocator), source_(&allocator) {
    if (!is_gpu_reachable(placement_.kind()))
      throw std::invalid_argument("a device_vector needs an allocator of device or pinned memory");
  }
  template <class U>
  VectorAllocator(const VectorAllocator<U>& other)
      : placement_(other.placement_), source_(other.source_) {}

  thrust::device_ptr<T> allocate(std::size_t count) const {
    const std::size_t bytes = Shape{count}.bytes(sizeof(T));
    void* memory = placement_.allocate(bytes);
    try {
      order_after(default_stream(), stream());
    } catch (...) {
      placement_.deallocate(memory, bytes);
      throw;
    }
    return thrust::device_ptr<T>{static_cast<T*>(memory)};
  }

  void deallocate(thrust::device_ptr<T> memory, std::size_t count) const noexcept {
    detail::warn_if_throws("VectorAllocator", [this] { order_after(stream(), default_stream()); });
    placement_.deallocate(memory.get(), count * sizeof(T));
  }

  bool operator==(const VectorAllocator& other) const noexcept {
    return source_ == other.source_ && stream().get() == other.stream().get();
  }
  bool operator!=(const VectorAllocator& other) const noexcept { return !(*this == other); }

 private:
  template <class>
  friend class VectorAllocator;

  StreamRef stream() const noexcept { return placement_.stream().value_or(nullptr); }
  StreamRef default_stream() const { return {nullptr, stream().device()}; }

  Placement placement_;
  const void* source_;
};

/// `ab::DeviceVector<float> v(count, ab::VectorAllocator<float>{stream, pool});`
template <class T>
using DeviceVector = thrust::device_vector<T, VectorAllocator<T>>;

}  // namespace allocbench
