#pragma once

#include <cstddef>
#include <cstdint>
#include <stdexcept>
#include <string>
#include <type_traits>
#include <utility>

#include <allocbench/cuda/stream.hpp>

// An allocator is any type with
//
//   void* allocate(stream, std::size_t bytes, std::size_t alignment);
//   void deallocate(stream, void* pointer, std::size_t bytes, std::size_t alignment);
//
// where `stream` can be made from a StreamRef or a cudaStream_t. Memory may be used in the order
// of the stream that allocated it, and is reused only after the work that was queued on the
// freeing stream. It is device memory unless the type has a static member `memory_kind`. The
// CPU waits for the stream before it fills new pinned memory, unless `host_ready_at_once` is true.

namespace allocbench {

enum class MemoryKind { pageable, pinned, shared, device };

constexpr const char* name(MemoryKind kind) noexcept {
  constexpr const char* names[] = {"pageable", "pinned", "shared", "device"};
  return names[static_cast<int>(kind)];
}

/// Whether the GPU's copy engines can reach this memory by themselves.
constexpr bool is_gpu_reachable(MemoryKind kind) noexcept {
  return kind == MemoryKind::pinned || kind == MemoryKind::device;
}

inline constexpr std::size_t default_alignment = 256;

namespace detail {

/// Larger than any memory, and small enough that rounding a size up cannot overflow.
inline constexpr std::size_t max_bytes = std::size_t{1} << 60;

/// `step` is a power of two.
constexpr std::size_t round_up(std::size_t value, std::size_t step) noexcept {
  return (value + step - 1) & ~(step - 1);
}

[[noreturn]] inline void refuse_request(const char* allocator, std::size_t bytes,
                                        std::size_t alignment, std::size_t max_alignment) {
  if (bytes > max_bytes) {
    throw OutOfMemory(std::string{allocator} + ": " + describe_bytes(bytes) +
                      " is more than any memory holds");
  }
  throw std::invalid_argument(std::string{allocator} + ": alignment " + std::to_string(alignment) +
                              " is not a power of two up to " + std::to_string(max_alignment));
}

inline void check_request(const char* allocator, std::size_t bytes, std::size_t alignment,
                          std::size_t max_alignment = default_alignment) {
  if (bytes > max_bytes || alignment - 1 >= max_alignment || (alignment & (alignment - 1)) != 0) {
    refuse_request(allocator, bytes, alignment, max_alignment);
  }
}

/// `check` for a device allocation: exhaustion becomes OutOfMemory, with the sizes involved.
inline void check_allocation(cudaError_t status, const char* call, std::size_t bytes,
                             Device device) {
  if (status != cudaErrorMemoryAllocation) return check(status, call);
  cudaGetLastError();
  const MemoryInfo info = memory_info(device);
  throw OutOfMemory(std::string{call} + ": out of memory on " + device.name() + ": asked for " +
                    describe_bytes(bytes) + " with " + describe_bytes(info.free_bytes) +
                    " free; release memory or ask for less");
}

template <class A, class S, class = void>
inline constexpr bool allocates_on = false;
template <class A, class S>
inline constexpr bool allocates_on<A, S,
                                   std::void_t<decltype(std::declval<A&>().allocate(
                                       std::declval<S>(), std::size_t{}, std::size_t{}))>> = true;

template <class A>
inline constexpr bool is_allocator = allocates_on<A, StreamRef> || allocates_on<A, cudaStream_t>;

template <class A, class = void>
inline constexpr MemoryKind kind_of = MemoryKind::device;
template <class A>
inline constexpr MemoryKind kind_of<A, std::void_t<decltype(A::memory_kind)>> = A::memory_kind;

template <class A, class = void>
inline constexpr bool is_host_ready = kind_of<A> != MemoryKind::pinned;
template <class A>
inline constexpr bool is_host_ready<A, std::void_t<decltype(A::host_ready_at_once)>> =
    A::host_ready_at_once;

template <class A, class = void>
inline constexpr bool names_device = false;
template <class A>
inline constexpr bool names_device<
    A, std::enable_if_t<std::is_same_v<decltype(std::declval<A&>().device()), Device>>> = true;

template <class A, class = void>
inline constexpr bool has_abandon = false;
template <class A>
inline constexpr bool has_abandon<A, std::void_t<decltype(std::declval<A&>().abandon(nullptr))>> =
    true;

}  // namespace detail

/// Refers to any allocator, which must outlive it and whatever it allocates.
class AllocatorRef {
 public:
  template <class A, class = std::enable_if_t<detail::is_allocator<A> &&
                                              !std::is_same_v<std::decay_t<A>, AllocatorRef>>>
  AllocatorRef(A& allocator) noexcept
      : self_(&allocator),
        allocate_(&allocate_with<A>),
        deallocate_(&deallocate_with<A>),
        kind_(detail::kind_of<A>),
        is_host_ready_(detail::is_host_ready<A>) {
    if constexpr (detail::names_device<A>) device_ = allocator.device();
    if constexpr (detail::has_abandon<A>)
      abandon_ = [](void* self, void* pointer) { static_cast<A*>(self)->abandon(pointer); };
  }

  void* allocate(StreamRef stream, std::size_t bytes,
                 std::size_t alignment = default_alignment) const {
    return allocate_(self_, stream, bytes, alignment);
  }
  void deallocate(StreamRef stream, void* pointer, std::size_t bytes,
                  std::size_t alignment = default_alignment) const noexcept {
    deallocate_(self_, stream, pointer, bytes, alignment);
  }
  /// Frees a block as Pool::abandon does. False, having done nothing, if the allocator cannot.
  bool try_abandon(void* pointer) const {
    if (abandon_ != nullptr) abandon_(self_, pointer);
    return abandon_ != nullptr;
  }

  MemoryKind kind() const noexcept { return kind_; }
  /// False for pinned memory that earlier work on the allocating stream may still be using.
  bool is_host_ready() const noexcept { return is_host_ready_; }
  /// The GPU that the allocator is tied to; without an index if it follows the stream.
  Device device() const noexcept { return device_; }

 private:
  template <class A>
  using StreamFor =
      std::conditional_t<detail::allocates_on<A, StreamRef>, const StreamRef&, cudaStream_t>;

  template <class A>
  static void* allocate_with(void* self, const StreamRef& stream, std::size_t bytes,
                             std::size_t alignment) {
    return static_cast<A*>(self)->allocate(static_cast<StreamFor<A>>(stream), bytes, alignment);
  }
  template <class A>
  static void deallocate_with(void* self, const StreamRef& stream, void* pointer, std::size_t bytes,
                              std::size_t alignment) noexcept {
    detail::warn_if_throws("deallocate", [&] {
      static_cast<A*>(self)->deallocate(static_cast<StreamFor<A>>(stream), pointer, bytes,
                                        alignment);
    });
  }

  void* self_;
  void* (*allocate_)(void*, const StreamRef&, std::size_t, std::size_t);
  void (*deallocate_)(void*, const StreamRef&, void*, std::size_t, std::size_t) noexcept;
  void (*abandon_)(void*, void*) = nullptr;
  MemoryKind kind_;
  bool is_host_ready_;
  Device device_ = Device::cuda();
};

/// Adapts a resource with the older spelling, `allocate_async(bytes, alignment, stream)`.
template <class Resource>
class LegacyAdaptor {
 public:
  template <class... Args>
  explicit LegacyAdaptor(std::in_place_t /*tag*/, Args&&... args)
      : resource_(std::forward<Args>(args)...) {}
  explicit LegacyAdaptor(Resource resource) : resource_(std::forward<Resource>(resource)) {}

  void* allocate(StreamRef stream, std::size_t bytes, std::size_t alignment = default_alignment) {
    return resource_.allocate_async(bytes, alignment, stream.get());
  }
  void deallocate(StreamRef stream, void* pointer, std::size_t bytes,
                  std::size_t alignment = default_alignment) {
    resource_.deallocate_async(pointer, bytes, alignment, stream.get());
  }

 private:
  Resource resource_;
};

}  // namespace allocbench
