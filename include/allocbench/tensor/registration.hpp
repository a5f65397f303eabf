#pragma once

#include <allocbench/tensor/tensor.hpp>

namespace allocbench {

/// Pins existing pageable or shared memory in place, until it is destroyed. Pinning is slow, so it
/// pays only for a buffer that is copied many times.
///
/// Meanwhile uploads from that memory are asynchronous, as for any pinned memory. The memory must
/// outlive this object, whose destructor waits for the GPU.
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
    detail::check_pinning(cudaHostRegister(address(), memory.bytes(), cudaHostRegisterPortable),
                          "cudaHostRegister", memory.bytes());
  }
  explicit Registration(Tensor<T>& tensor, Device device = Device::cuda())
      : Registration(tensor.view(), device) {}
  ~Registration() {
    if (pinned_.size() == 0) return;
    detail::warn_if_throws("ending a Registration", [&] { synchronize(device_); });
    warn_if_failed(cudaHostUnregister(address()), "cudaHostUnregister");
  }
  Registration(const Registration&) = delete;
  Registration& operator=(const Registration&) = delete;

  /// The same memory, known to be pinned.
  View<T> view() const noexcept { return pinned_; }

 private:
  void* address() const noexcept { return const_cast<std::remove_const_t<T>*>(pinned_.data()); }

  View<T> pinned_;
  Device device_;
};

}  // namespace allocbench
