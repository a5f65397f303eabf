// Devices, peer access and errors.

#include <algorithm>

#include "state.hpp"

using namespace fake_cuda;

namespace {

struct ErrorText {
  cudaError_t error;
  const char* name;
  const char* description;
};

ErrorText text_of(cudaError_t error) {
  static constexpr ErrorText texts[] = {
      {cudaSuccess, "cudaSuccess", "no error"},
      {cudaErrorInvalidValue, "cudaErrorInvalidValue", "invalid argument"},
      {cudaErrorMemoryAllocation, "cudaErrorMemoryAllocation", "out of memory"},
      {cudaErrorCudartUnloading, "cudaErrorCudartUnloading", "driver shutting down"},
      {cudaErrorInsufficientDriver, "cudaErrorInsufficientDriver", "no driver"},
      {cudaErrorNoDevice, "cudaErrorNoDevice", "no device"},
      {cudaErrorInvalidDevice, "cudaErrorInvalidDevice", "invalid device ordinal"},
      {cudaErrorInvalidResourceHandle, "cudaErrorInvalidResourceHandle", "invalid handle"},
      {cudaErrorNotReady, "cudaErrorNotReady", "device not ready"},
      {cudaErrorStreamCaptureUnsupported, "cudaErrorStreamCaptureUnsupported",
       "not permitted during a capture"},
      {cudaErrorStreamCaptureInvalidated, "cudaErrorStreamCaptureInvalidated",
       "an earlier error ruined the capture"},
      {cudaErrorUnknown, "cudaErrorUnknown", "unknown error"}};
  for (const ErrorText& text : texts) {
    if (text.error == error) return text;
  }
  return {error, "cudaError", "an error that the fake runtime has no name for"};
}

}  // namespace

const char* cudaGetErrorName(cudaError_t error) { return text_of(error).name; }
const char* cudaGetErrorString(cudaError_t error) { return text_of(error).description; }

cudaError_t cudaPeekAtLastError() {
  const std::lock_guard<std::mutex> lock{state().mutex};
  ++state().calls[__func__];
  return this_thread().last_error;
}

cudaError_t cudaGetLastError() {
  const std::lock_guard<std::mutex> lock{state().mutex};
  ++state().calls[__func__];
  return std::exchange(this_thread().last_error, cudaSuccess);
}

cudaError_t cudaGetDeviceCount(int* count) {
  return entry_point(__func__, [&] { *count = state().machine.devices; });
}

cudaError_t cudaGetDevice(int* device) {
  return entry_point(__func__, [&] { *device = this_thread().device; });
}

cudaError_t cudaSetDevice(int device) {
  return entry_point(__func__, [&] {
    require_device(device);
    this_thread().device = this_thread().chosen_device = device;
    start_context();
  });
}

cudaError_t cudaInitDevice(int device, unsigned /*device_flags*/, unsigned /*flags*/) {
  return entry_point(__func__, [&] {
    require_device(device);
    state().contexts.insert(device);
  });
}

cudaError_t cudaDeviceSynchronize() {
  return entry_point(__func__, [&] {
    // No capture mode excuses this: it waits for the capturing stream too.
    for (const auto& capture : state().captures) {
      if (capture->origin->device == this_thread().device) forbid_capture(*capture->origin);
    }
    finish_device(this_thread().device);
    trim_memory_pools();
  });
}

cudaError_t cudaDeviceGetAttribute(int* value, cudaDeviceAttr attribute, int device) {
  return entry_point(__func__, [&] {
    require_device(device);
    const std::pair<cudaDeviceAttr, int> known[] = {
        {cudaDevAttrPageableMemoryAccessUsesHostPageTables,
         state().machine.host_page_tables ? 1 : 0},
        {cudaDevAttrCanUseHostPointerForRegisteredMem, 1},
        {cudaDevAttrWarpSize, 32},
        {cudaDevAttrIntegrated, 0},
        {cudaDevAttrMultiProcessorCount, 4},
        {cudaDevAttrL2CacheSize, 1 << 20},
        {cudaDevAttrMemoryPoolsSupported, 1},
        {cudaDevAttrUnifiedAddressing, 1}};
    const auto* found = std::find_if(std::begin(known), std::end(known),
                                     [&](const auto& entry) { return entry.first == attribute; });
    require_valid(found != std::end(known), "the fake runtime does not model this attribute");
    *value = found->second;
  });
}

cudaError_t cudaMemGetInfo(std::size_t* free_bytes, std::size_t* total_bytes) {
  return entry_point(__func__, [&] {
    *total_bytes = state().machine.memory_bytes;
    *free_bytes = *total_bytes - std::min(*total_bytes, state().used_bytes[this_thread().device]);
  });
}

cudaError_t cudaDeviceCanAccessPeer(int* possible, int device, int peer) {
  return entry_point(__func__, [&] {
    require_device(device);
    require_device(peer);
    *possible = state().machine.peer_access && device != peer ? 1 : 0;
  });
}

cudaError_t cudaDeviceEnablePeerAccess(int peer, unsigned /*flags*/) {
  return entry_point(__func__, [&] {
    require_device(peer);
    require(peer != this_thread().device, cudaErrorInvalidDevice);
    require(state().machine.peer_access, cudaErrorPeerAccessUnsupported);
    require(state().peer_links.emplace(this_thread().device, peer).second,
            cudaErrorPeerAccessAlreadyEnabled);
  });
}

cudaError_t cudaDeviceDisablePeerAccess(int peer) {
  return entry_point(__func__, [&] {
    require(state().peer_links.erase({this_thread().device, peer}) != 0,
            cudaErrorPeerAccessNotEnabled);
  });
}
