#pragma once

#include <allocbench/memory/whole_gpu.hpp>
#include <allocbench/tensor/tensor.hpp>
#include <allocbench/transfer/detail/pinned_check.hpp>

namespace allocbench {

/// Pins existing pageable or shared memory in place, until it is destroyed. Pinning is slow, so it
/// pays only for a buffer that is copied many times.
///
/// Meanwhile uploads from that memory are asynchronous, as for any pinned memory. The memory must
/// outlive this object, whose destructor waits for `device`. Read-only memory, such as a mapped
/// file, needs a view of const elements, and can then only be a source.
template <class T>
class Registration {
 public:
  explicit Registration(View<T> memory, Device device = Device::cuda())
      : pinned_(memory.data(), memory.shape(), MemoryKind::pinned), device_(device.resolved()) {
    if (is_gpu_reachable(memory.kind())) {
      throw std::invalid_argument(
          std::string{"only pageable or shared memory can be registered, not "} +
          name(memory.kind()));
    }
    if (memory.size() == 0) return;
    const detail::OwnCaptureOnly harmless;
    cudaError_t status = cudaHostRegister(address(), memory.bytes(), cudaHostRegisterPortable);
    // A const view may be of memory that is a destination too, so read-only is the second choice.
    if (std::is_const_v<T> &&
        (status == cudaErrorInvalidValue || status == cudaErrorOperatingSystem)) {
      cudaGetLastError();
      status = cudaHostRegister(address(), memory.bytes(),
                                cudaHostRegisterPortable | cudaHostRegisterReadOnly);
    }
    detail::check_pinning(status, "cudaHostRegister", memory.bytes());
    detail::RegisteredRanges::add(range());
  }
  explicit Registration(Tensor<T>& tensor, Device device = Device::cuda())
      : Registration(tensor.view(), device) {}
  ~Registration() {
    if (pinned_.size() == 0) return;
    detail::warn_if_throws("ending a Registration", [&] { detail::wait_for_whole_gpu(device_); });
    detail::RegisteredRanges::remove(range());
    const detail::OwnCaptureOnly harmless;
    warn_if_failed(cudaHostUnregister(address()), "cudaHostUnregister");
  }
  Registration(const Registration&) = delete;
  Registration& operator=(const Registration&) = delete;

  /// The same memory, known to be pinned.
  View<T> view() const noexcept { return pinned_; }

 private:
  void* address() const noexcept { return const_cast<std::remove_const_t<T>*>(pinned_.data()); }
  detail::HostRange range() const noexcept {
    return detail::HostRange::of(address(), pinned_.bytes());
  }

  View<T> pinned_;
  Device device_;
};

}  // namespace allocbench
