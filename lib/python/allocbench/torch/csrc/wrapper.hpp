#pragma once

#include <utility>

#include <c10/cuda/CUDACachingAllocator.h>

// The calls that go to PyTorch's own allocator unchanged. Each release adds some and changes the
// arguments of others, so they are listed by name alone, and one that a release lacks is left out.

namespace allocbench::pytorch {

namespace caching = c10::cuda::CUDACachingAllocator;

namespace forwarding {

struct Root : caching::CUDAAllocator {
  /// The allocator that was in use when this one was made.
  caching::CUDAAllocator* const native = caching::get();

  bool isEnabled() const override { return native->isEnabled(); }
  void copy_data(void* to, const void* from, std::size_t bytes) const override {
    native->copy_data(to, from, bytes);
  }
};

// clang-format off
#define ALLOCBENCH_FORWARDED(each)                                                              \
  each(initialized) each(enable) each(getExpandableSegmentSizes) each(restoreExpandableSegment)  \
  each(allocateWithAddress) each(enablePeerAccess) each(getIpcDevPtr)                            \
  each(createOrIncrefPool) each(releasePool) each(getPoolUseCount) each(setUseOnOOM)             \
  each(setNoSplit) each(checkPoolLiveAllocations) each(getCheckpointState)                       \
  each(markCaptureBegin) each(markCaptureEnd) each(isCaptureContext)                             \
  each(isHistoryEnabled) each(recordHistory) each(recordAnnotation) each(annotateMemory)         \
  each(pushCompileContext) each(popCompileContext) each(getContextForPointer)                    \
  each(supportsUserMetadata) each(setUserMetadata) each(getUserMetadata)                         \
  each(attachOomRejectionObserver)

// Defines <method>_layer<Base>, which is Base with that method overridden, if Base has it.
#define ALLOCBENCH_DEFINE_LAYER(method)                                                  \
  template <class Base, class Member> struct method##_as;                                \
  template <class Base, class Result, class Owner, class... Arguments>                   \
  struct method##_as<Base, Result (Owner::*)(Arguments...)> : Base {                     \
    Result method(Arguments... arguments) override {                                     \
      return this->native->method(std::forward<Arguments>(arguments)...);                \
    }                                                                                    \
  };                                                                                     \
  template <class Base> struct method##_layer : Base {};                                 \
  template <class Base> requires requires { &Base::method; }                             \
  struct method##_layer<Base> : method##_as<Base, decltype(&Base::method)> {};
#define ALLOCBENCH_OPEN_LAYER(method) method##_layer<
#define ALLOCBENCH_CLOSE_LAYER(method) >

ALLOCBENCH_FORWARDED(ALLOCBENCH_DEFINE_LAYER)  // NOLINT
using Layers = ALLOCBENCH_FORWARDED(ALLOCBENCH_OPEN_LAYER) Root ALLOCBENCH_FORWARDED(ALLOCBENCH_CLOSE_LAYER);
// clang-format on

}  // namespace forwarding

/// The base of an allocator that stands in front of PyTorch's own, which it has as `native`.
using Wrapper = forwarding::Layers;

}  // namespace allocbench::pytorch
