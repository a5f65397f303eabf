#pragma once

#include <cstddef>
#include <cstdio>
#include <new>
#include <stdexcept>
#include <string>

#include <cuda_runtime_api.h>

namespace allocbench {

/// A CUDA call failed.
class CudaError : public std::runtime_error {
 public:
  CudaError(cudaError_t code, const std::string& call)
      : std::runtime_error(call + " failed: " + cudaGetErrorString(code) + " (" +
                           cudaGetErrorName(code) + ")"),
        code_(code) {}
  cudaError_t code() const noexcept { return code_; }

 private:
  cudaError_t code_;
};

/// Device, host or shared memory ran out. Whatever threw it is still usable.
class OutOfMemory : public std::bad_alloc {
 public:
  explicit OutOfMemory(const std::string& message) : message_(message) {}
  const char* what() const noexcept override { return message_.what(); }

 private:
  std::runtime_error message_;  // A string whose copies cannot throw.
};

/// The call cannot be part of a graph capture. The capture is still valid.
class CaptureError : public std::logic_error {
 public:
  using std::logic_error::logic_error;
};

/// Throws CudaError unless `status` is a success.
inline void check(cudaError_t status, const char* call) {
  if (status == cudaSuccess) return;
  cudaGetLastError();  // Or the next kernel launch would be blamed for it.
  throw CudaError(status, call);
}

/// `check` for destructors and frees, which cannot throw: writes to standard error instead.
inline bool warn_if_failed(cudaError_t status, const char* call) noexcept {
  if (status == cudaSuccess) return true;
  cudaGetLastError();
  // Static objects may outlive the runtime, which has then released everything itself.
  if (status != cudaErrorCudartUnloading) {
    std::fprintf(stderr, "allocbench: %s failed: %s\n", call, cudaGetErrorString(status));
  }
  return false;
}

namespace detail {

/// "268435456 bytes (256.0 MiB)", for messages.
inline std::string describe_bytes(std::size_t bytes) {
  std::string text = std::to_string(bytes) + " bytes";
  double scaled = static_cast<double>(bytes) / 1024;
  if (scaled < 1) return text;
  const char* unit = "KMGTPE";
  for (; scaled >= 1024; ++unit) scaled /= 1024;
  char suffix[32];
  std::snprintf(suffix, sizeof suffix, " (%.1f %ciB)", scaled, *unit);
  return text + suffix;
}

/// The answer of cudaStreamQuery or cudaEventQuery.
inline bool is_ready(cudaError_t status, const char* call) {
  if (status == cudaErrorNotReady) return false;
  check(status, call);
  return true;
}

/// Runs `action` where nothing may be thrown. Returns whether it succeeded.
template <class Action>
bool warn_if_throws(const char* where, Action&& action) noexcept {
  try {
    action();
    return true;
  } catch (const CudaError& error) {
    if (error.code() != cudaErrorCudartUnloading) {
      std::fprintf(stderr, "allocbench: %s: %s\n", where, error.what());
    }
  } catch (const std::exception& error) {
    std::fprintf(stderr, "allocbench: %s: %s\n", where, error.what());
  }
  return false;
}

}  // namespace detail
}  // namespace allocbench
