#pragma once

#include <cstring>
#include <type_traits>
#include <utility>

#include <allocbench/memory/view.hpp>
#include <allocbench/tensor/placement.hpp>
#include <allocbench/transfer/detail/host_work.hpp>

namespace allocbench {

/// Owns contiguous elements. It is allocated and freed in the order of its stream, which it keeps
/// alive if that is a Stream. Its allocator must outlive it.
template <class T>
class Tensor {
  static_assert(std::is_trivially_copyable_v<T> || std::is_trivially_destructible_v<T>,
                "tensors are copied as bytes");
  static_assert(alignof(T) <= default_alignment);

 public:
  using value_type = T;

  /// No elements and no memory.
  Tensor() = default;
  /// Uninitialised.
  Tensor(const Shape& shape, Placement placement) : placement_(std::move(placement)) {
    const std::size_t bytes = shape.bytes(sizeof(T));
    const Device device = placement_.device();
    view_ = {bytes == 0 ? nullptr : static_cast<T*>(placement_.allocate(bytes)), shape,
             placement_.kind(), device};
  }
  ~Tensor() { reset(); }

  Tensor(Tensor&& other) noexcept
      : view_(std::exchange(other.view_, {})), placement_(other.placement_) {}
  Tensor& operator=(Tensor&& other) noexcept {
    if (this != &other) {
      reset();
      view_ = std::exchange(other.view_, {});
      placement_ = other.placement_;
    }
    return *this;
  }
  Tensor(const Tensor&) = delete;
  Tensor& operator=(const Tensor&) = delete;

  /// Frees the memory now, and leaves no elements.
  void reset() noexcept {
    if (view_.data() != nullptr) placement_.deallocate(view_.data(), view_.bytes());
    view_ = {};
  }
  /// Like `reset`, for memory that any stream may still use: it is reused only after a wait for the
  /// whole GPU. A Pool puts that wait off. Otherwise it is made here, and may throw CudaError.
  void abandon() {
    const View<T> gone = std::exchange(view_, {});
    if (gone.data() != nullptr) placement_.abandon(gone.data(), gone.bytes());
  }

  View<T> view() noexcept { return view_; }
  View<const T> view() const noexcept { return view_; }

  T* data() noexcept { return view_.data(); }
  const T* data() const noexcept { return view_.data(); }
  T* begin() noexcept { return view_.begin(); }
  const T* begin() const noexcept { return view_.begin(); }
  T* end() noexcept { return view_.end(); }
  const T* end() const noexcept { return view_.end(); }

  /// Unchecked and flat. Host memory only.
  T& operator[](std::size_t index) noexcept { return view_[index]; }
  const T& operator[](std::size_t index) const noexcept { return view_[index]; }
  /// Checked. Host memory only.
  template <class... Indices>
  T& at(Indices... indices) {
    return view_.at(indices...);
  }
  template <class... Indices>
  const T& at(Indices... indices) const {
    return view_.at(indices...);
  }

  const Shape& shape() const noexcept { return view_.shape(); }
  std::size_t size() const noexcept { return view_.size(); }
  std::size_t bytes() const noexcept { return view_.bytes(); }
  MemoryKind kind() const noexcept { return view_.kind(); }
  /// "cpu" for every kind of host memory.
  Device device() const noexcept { return view_.device(); }
  /// Empty for a host tensor made without one.
  const std::optional<StreamRef>& stream() const noexcept { return placement_.stream(); }

 private:
  View<T> view_;
  Placement placement_{MemoryKind::pageable};
};

/// An uninitialised tensor. `where` is what a Placement takes: a stream and an allocator, a stream
/// and a MemoryKind, a stream, a MemoryKind or a Device.
template <class T, class... Where>
Tensor<T> empty(const Shape& shape, Where&&... where) {
  return Tensor<T>{shape, Placement(std::forward<Where>(where)...)};
}

namespace detail {

/// `empty`, for a tensor that the CPU fills at once if it is on the host.
template <class T>
Tensor<T> empty_to_fill(const Shape& shape, const Placement& placement) {
  Tensor<T> tensor{shape, placement};
  placement.wait_until_host_ready();
  return tensor;
}

}  // namespace detail

/// All bytes zero: in stream order on a device, at once on the host.
template <class T, class... Where>
Tensor<T> zeros(const Shape& shape, Where&&... where) {
  Tensor<T> tensor = detail::empty_to_fill<T>(shape, Placement(std::forward<Where>(where)...));
  if (tensor.size() == 0) return tensor;
  if (const auto& stream = tensor.stream(); stream && tensor.kind() == MemoryKind::device) {
    const auto guard = stream->scope();
    check(cudaMemsetAsync(tensor.data(), 0, tensor.bytes(), *stream), "cudaMemsetAsync");
  } else if (tensor.bytes() >= detail::min_threaded_host_bytes) {
    const std::byte zero{};
    detail::fill_on_threads(tensor.data(), tensor.bytes(), &zero, 1);
  } else {
    std::memset(static_cast<void*>(tensor.data()), 0, tensor.bytes());
  }
  return tensor;
}

}  // namespace allocbench
