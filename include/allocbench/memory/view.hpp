#pragma once

#include <cstddef>
#include <stdexcept>
#include <string>
#include <type_traits>

#include <allocbench/memory/allocator.hpp>
#include <allocbench/memory/shape.hpp>

namespace allocbench {

/// Unchecked 2-D indexing, on the host or in a kernel: `matrix(row, column)`.
template <class T>
struct Matrix {
  T* data;
  std::size_t rows;
  std::size_t columns;
  std::size_t stride;  ///< Elements from one row to the next.

  __host__ __device__ T& operator()(std::size_t row, std::size_t column) const noexcept {
    return data[(row * stride) + column];
  }
};

/// Contiguous elements that something else owns. A view carries no stream: ordering its uses, and
/// keeping the memory alive, is the caller's job.
template <class T>
class View {
 public:
  using value_type = std::remove_const_t<T>;

  View() = default;
  /// `device` matters only for device memory; without an index it means the stream's GPU.
  View(T* data, const Shape& shape, MemoryKind kind, Device device = Device::cuda())
      : data_(data),
        shape_(shape),
        kind_(kind),
        device_(kind == MemoryKind::device ? device : Device::cpu()) {}
  template <class U, class = std::enable_if_t<std::is_same_v<const U, T>>>
  View(const View<U>& other) : View(other.data(), other.shape(), other.kind(), other.device()) {}

  T* data() const noexcept { return data_; }
  T* begin() const noexcept { return data_; }
  T* end() const noexcept { return data_ + size(); }
  const Shape& shape() const noexcept { return shape_; }
  std::size_t size() const noexcept { return shape_.size(); }
  std::size_t bytes() const noexcept { return size() * sizeof(T); }
  MemoryKind kind() const noexcept { return kind_; }
  Device device() const noexcept { return device_; }
  View view() const noexcept { return *this; }

  /// Unchecked and flat. Host memory only.
  T& operator[](std::size_t index) const noexcept { return data_[index]; }

  /// Checked, with one index for each axis. Host memory only: see `read` for device memory.
  template <class... Indices>
  T& at(Indices... indices) const {
    if (kind_ == MemoryKind::device) refuse_device_access();
    return data_[shape_.offset(indices...)];
  }

  /// Needs two axes.
  Matrix<T> matrix() const {
    if (shape_.rank() != 2)
      throw std::invalid_argument("a matrix needs two axes, not shape " + shape_.name());
    return {data_, shape_[0], shape_[1], shape_[1]};
  }

  /// `count` elements from flat position `first`, as one axis.
  View part(std::size_t first, std::size_t count) const {
    if (first > size() || count > size() - first) {
      throw std::out_of_range(std::to_string(count) + " elements from " + std::to_string(first) +
                              " do not fit in shape " + shape_.name());
    }
    return {data_ + first, Shape{count}, kind_, device_};
  }

  auto as_bytes() const {
    using Byte = std::conditional_t<std::is_const_v<T>, const std::byte, std::byte>;
    return View<Byte>{reinterpret_cast<Byte*>(data_), Shape{bytes()}, kind_, device_};
  }

 private:
  [[noreturn, gnu::noinline]] static void refuse_device_access() {
    throw std::logic_error(
        "the host cannot index device memory: download the tensor, or use read()");
  }

  T* data_ = nullptr;
  Shape shape_;
  MemoryKind kind_ = MemoryKind::pageable;
  Device device_ = Device::cpu();
};

using Bytes = View<std::byte>;
using ConstBytes = View<const std::byte>;

}  // namespace allocbench
