#pragma once

#include <allocbench/cuda/detail/driver.hpp>

namespace allocbench::detail {

struct ContextApi {
  decltype(cuCtxGetCurrent)* get_current = ALLOCBENCH_DRIVER_FUNCTION(cuCtxGetCurrent);
  decltype(cuCtxSetCurrent)* set_current = ALLOCBENCH_DRIVER_FUNCTION(cuCtxSetCurrent);
  decltype(cuCtxGetId)* get_id = ALLOCBENCH_DRIVER_FUNCTION(cuCtxGetId);
  decltype(cuDevicePrimaryCtxRetain)* retain = ALLOCBENCH_DRIVER_FUNCTION(cuDevicePrimaryCtxRetain);
  decltype(cuDevicePrimaryCtxRelease)* release =
      ALLOCBENCH_DRIVER_FUNCTION(cuDevicePrimaryCtxRelease);

  static const ContextApi& get() {
    static const ContextApi api{};
    return api;
  }

  /// The runtime holds the context too, so that it outlives the caller's `release`.
  CUcontext retain_primary(int gpu) const {
    CUcontext context = nullptr;
    check(cudaInitDevice(gpu, 0, 0), "cudaInitDevice");
    check(as_runtime_error(retain(&context, gpu)), "cuDevicePrimaryCtxRetain");
    return context;
  }
};

/// Remembers a context, to tell later whether cudaDeviceReset has ended it. Its streams, events and
/// memory end with it, and new ones may get their handles and addresses.
class ContextMark {
 public:
  /// Of no context, and so never gone.
  ContextMark() = default;

  /// Of this thread's context, for something that it has just made.
  static ContextMark current() noexcept {
    const ContextApi& api = ContextApi::get();
    CUcontext context = nullptr;
    return ContextMark{api.get_id && api.get_current(&context) == CUDA_SUCCESS ? context : nullptr};
  }

  /// Of the runtime's context on a GPU, which this starts. Throws CudaError if it cannot.
  static ContextMark primary(int gpu) {
    const ContextApi& api = ContextApi::get();
    if (!api.get_id) return {};
    CUcontext context = api.retain_primary(gpu);
    check(as_runtime_error(api.release(gpu)), "cuDevicePrimaryCtxRelease");
    return ContextMark{context};
  }

  /// One quick call to the driver, which harms no capture.
  bool is_gone() const noexcept {
    if (context_ == nullptr) return false;
    unsigned long long id = 0;
    const CUresult result = ContextApi::get().get_id(context_, &id);
    return result == CUDA_SUCCESS ? id != id_ : result == CUDA_ERROR_CONTEXT_IS_DESTROYED;
  }

 private:
  explicit ContextMark(CUcontext context) noexcept {
    if (context != nullptr && ContextApi::get().get_id(context, &id_) == CUDA_SUCCESS)
      context_ = context;
  }

  CUcontext context_ = nullptr;
  unsigned long long id_ = 0;
};

/// A GPU's context, lent to a thread that has none until the end of the scope.
///
/// The runtime says that such a thread is on GPU 0. To take it to another GPU and back with
/// cudaSetDevice would start a context on GPU 0, which costs that GPU hundreds of megabytes.
class LentContext {
 public:
  LentContext() = default;
  ~LentContext() {
    if (gpu_ < 0) return;
    is_borrowing() = before_ != nullptr;
    warn_if_failed(as_runtime_error(api().set_current(before_)), "cuCtxSetCurrent");
    warn_if_failed(as_runtime_error(api().release(gpu_)), "cuDevicePrimaryCtxRelease");
  }
  LentContext(const LentContext&) = delete;
  LentContext& operator=(const LentContext&) = delete;

  /// False, having done nothing, if the thread has a context of its own.
  bool lend(int gpu) {
    if (!api().get_current || api().get_current(&before_) != CUDA_SUCCESS) return false;
    if (before_ != nullptr && !is_borrowing()) return false;
    CUcontext context = api().retain_primary(gpu);
    gpu_ = gpu;
    is_borrowing() = true;
    check(as_runtime_error(api().set_current(context)), "cuCtxSetCurrent");
    return true;
  }

 private:
  static const ContextApi& api() { return ContextApi::get(); }
  static bool& is_borrowing() noexcept {
    thread_local bool answer = false;
    return answer;
  }

  int gpu_ = -1;
  CUcontext before_ = nullptr;
};

}  // namespace allocbench::detail
