#pragma once

#include <algorithm>
#include <cctype>
#include <charconv>
#include <stdexcept>
#include <string>
#include <string_view>

#include <allocbench/cuda/detail/context.hpp>
#include <allocbench/cuda/error.hpp>

namespace allocbench {

/// The CPU, one GPU, or "the current GPU". Indices count the GPUs in CUDA_VISIBLE_DEVICES.
class Device {
 public:
  static constexpr Device cpu() noexcept { return Device{cpu_index}; }
  /// Whichever GPU is current when this is used.
  static constexpr Device cuda() noexcept { return Device{no_index}; }
  static Device cuda(int index) {
    if (index < 0) throw std::invalid_argument("negative GPU index " + std::to_string(index));
    return Device{index};
  }

  /// Reads "cpu", "cuda" or "cuda:1", in any letter case. Makes no CUDA call.
  static Device parse(std::string_view text) {
    std::string name{text};
    std::transform(name.begin(), name.end(), name.begin(),
                   [](unsigned char c) { return static_cast<char>(std::tolower(c)); });
    if (name == "cpu") return cpu();
    if (name == "cuda") return cuda();
    if (name.rfind("cuda:", 0) == 0) {
      int index = -1;
      const char* end = name.data() + name.size();
      const auto read = std::from_chars(name.data() + 5, end, index);
      if (read.ptr == end && index >= 0) return Device{index};
    }
    throw std::invalid_argument("'" + std::string{text} +
                                "' is not a device: use cpu, cuda or cuda:N, such as cuda:0");
  }

  /// The number of visible GPUs: zero where there is none, or no driver.
  static int count() noexcept {
    int count = 0;
    if (cudaGetDeviceCount(&count) == cudaSuccess) return count;
    cudaGetLastError();
    return 0;
  }

  static Device current() {
    int index = 0;
    check(cudaGetDevice(&index), "cudaGetDevice");
    return Device{index};
  }

  constexpr bool is_cpu() const noexcept { return index_ == cpu_index; }
  constexpr bool has_index() const noexcept { return index_ >= 0; }

  int index() const {
    if (has_index()) return index_;
    throw std::invalid_argument("device '" + name() +
                                "' has no index: name one GPU, such as cuda:0");
  }

  /// This GPU with its index filled in. Throws if it is the CPU or does not exist.
  Device resolved() const {
    if (index_ == no_index) return current();
    const int wanted = index();
    int visible = 0;
    check(cudaGetDeviceCount(&visible), "cudaGetDeviceCount");
    if (wanted < visible) return *this;
    throw std::invalid_argument(name() + " does not exist: " + std::to_string(visible) +
                                " GPU(s) visible; check CUDA_VISIBLE_DEVICES");
  }

  /// Needs an index. The only function of the library that leaves the current device changed.
  void make_current() const {
    check(cudaSetDevice(cuda(index()).resolved().index_), "cudaSetDevice");
  }

  int attribute(cudaDeviceAttr which) const {
    int value = 0;
    check(cudaDeviceGetAttribute(&value, which, resolved().index_), "cudaDeviceGetAttribute");
    return value;
  }

  std::string name() const {
    if (is_cpu()) return "cpu";
    return has_index() ? "cuda:" + std::to_string(index_) : "cuda";
  }

  friend constexpr bool operator==(Device a, Device b) noexcept { return a.index_ == b.index_; }
  friend constexpr bool operator!=(Device a, Device b) noexcept { return a.index_ != b.index_; }

 private:
  static constexpr int no_index = -1;
  static constexpr int cpu_index = -2;
  constexpr explicit Device(int index) noexcept : index_(index) {}
  int index_;
};

/// Makes a GPU current until the end of the scope, and starts no other. For "cpu" and "cuda" it
/// does nothing.
class DeviceGuard {
 public:
  explicit DeviceGuard(Device device) {
    if (!device.has_index()) return;
    const Device current = Device::current();
    if (current == device || context_.lend(device.resolved().index())) return;
    device.make_current();
    previous_ = current.index();
  }
  ~DeviceGuard() {
    if (previous_ >= 0) warn_if_failed(cudaSetDevice(previous_), "cudaSetDevice");
  }
  DeviceGuard(const DeviceGuard&) = delete;
  DeviceGuard& operator=(const DeviceGuard&) = delete;

 private:
  int previous_ = -1;
  detail::LentContext context_;
};

struct MemoryInfo {
  std::size_t free_bytes = 0;
  std::size_t total_bytes = 0;
};

inline MemoryInfo memory_info(Device device) {
  const DeviceGuard guard{device};
  MemoryInfo info;
  check(cudaMemGetInfo(&info.free_bytes, &info.total_bytes), "cudaMemGetInfo");
  return info;
}

/// Waits for all work on a GPU.
inline void synchronize(Device device) {
  const DeviceGuard guard{device};
  check(cudaDeviceSynchronize(), "cudaDeviceSynchronize");
}

}  // namespace allocbench
