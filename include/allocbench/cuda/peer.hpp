#pragma once

#include <allocbench/cuda/device.hpp>

namespace allocbench {

/// Lets one GPU reach another's cudaMalloc memory directly, until the end of the scope.
/// Access that was already on stays on.
class PeerAccess {
 public:
  static bool possible(Device from, Device to) {
    int answer = 0;
    check(cudaDeviceCanAccessPeer(&answer, from.resolved().index(), to.resolved().index()),
          "cudaDeviceCanAccessPeer");
    return answer != 0;
  }

  PeerAccess(Device from, Device to) : from_(from.resolved()), to_(to.resolved()) {
    const DeviceGuard guard{from_};
    const cudaError_t status = cudaDeviceEnablePeerAccess(to_.index(), 0);
    enabled_here_ = status != cudaErrorPeerAccessAlreadyEnabled;
    check(enabled_here_ ? status : cudaSuccess, "cudaDeviceEnablePeerAccess");
    if (!enabled_here_) cudaGetLastError();
  }
  ~PeerAccess() {
    if (!enabled_here_) return;
    detail::warn_if_throws("ending peer access", [&] {
      const DeviceGuard guard{from_};
      check(cudaDeviceDisablePeerAccess(to_.index()), "cudaDeviceDisablePeerAccess");
    });
  }
  PeerAccess(const PeerAccess&) = delete;
  PeerAccess& operator=(const PeerAccess&) = delete;

 private:
  Device from_;
  Device to_;
  bool enabled_here_ = false;
};

}  // namespace allocbench
