#pragma once

#include <type_traits>

#include <gtest/gtest.h>

#include <allocbench/testing/checks.hpp>

// A typed GoogleTest suite for any allocator that AllocatorRef accepts. It needs no nvcc, and
// reports itself skipped where there is no GPU.
//
//   struct MyFactory {
//     static auto make(allocbench::Device device) { return std::make_unique<MyPool>(device); }
//     // Optional, where the allocator promises less or more than conformance::Options assumes:
//     static void adjust(allocbench::conformance::Options& options) {
//       options.thread_safe = false;
//     }
//   };
//   INSTANTIATE_TYPED_TEST_SUITE_P(My, AllocatorConformance, MyFactory);
//
// Each test gets a new allocator, on the current GPU, that must be able to hold 4 MiB at once.

namespace allocbench::conformance::detail {

template <class Factory, class = void>
inline constexpr bool adjusts_options = false;
template <class Factory>
inline constexpr bool adjusts_options<Factory, std::void_t<decltype(&Factory::adjust)>> = true;

}  // namespace allocbench::conformance::detail

// GoogleTest finds a suite by its unqualified name, so this one is global.
template <class Factory>
class AllocatorConformance : public ::testing::Test {
 protected:
  static void run(void (*check)(const allocbench::conformance::Subject&)) {
    if (allocbench::Device::count() == 0) GTEST_SKIP() << "No GPU";
    allocbench::conformance::Options options;
    if constexpr (allocbench::conformance::detail::adjusts_options<Factory>) {
      Factory::adjust(options);
    }
    const auto device = allocbench::Device::current();
    const auto allocator = Factory::make(device);
    check({*allocator, device, options});
    allocbench::synchronize(device);
  }
};

TYPED_TEST_SUITE_P(AllocatorConformance);

TYPED_TEST_P(AllocatorConformance, BlocksAreAlignedAndSeparate) {
  this->run(allocbench::conformance::check_blocks_are_aligned_and_separate);
}
TYPED_TEST_P(AllocatorConformance, AcceptsZeroBytes) {
  this->run(allocbench::conformance::check_zero_bytes);
}
TYPED_TEST_P(AllocatorConformance, SurvivesImpossibleRequests) {
  this->run(allocbench::conformance::check_impossible_requests);
}
TYPED_TEST_P(AllocatorConformance, KeepsDataUnderChurn) {
  this->run(allocbench::conformance::check_churn);
}
TYPED_TEST_P(AllocatorConformance, KeepsDataAcrossThreads) {
  this->run(allocbench::conformance::check_threads);
}
TYPED_TEST_P(AllocatorConformance, ReusesSafelyOnTheSameStream) {
  this->run(allocbench::conformance::check_reuse_on_the_same_stream);
}
TYPED_TEST_P(AllocatorConformance, ReusesSafelyOnAnotherStream) {
  this->run(allocbench::conformance::check_reuse_on_another_stream);
}
TYPED_TEST_P(AllocatorConformance, FollowsTheFreeingStream) {
  this->run(allocbench::conformance::check_free_on_another_stream);
}
TYPED_TEST_P(AllocatorConformance, IsNotMisledByAnInheritedHandle) {
  this->run(allocbench::conformance::check_inherited_handle);
}
TYPED_TEST_P(AllocatorConformance, TellsPerThreadStreamsApart) {
  this->run(allocbench::conformance::check_per_thread_streams);
}
TYPED_TEST_P(AllocatorConformance, LeavesAGraphCaptureValid) {
  this->run(allocbench::conformance::check_graph_capture);
}
TYPED_TEST_P(AllocatorConformance, LeavesTheCurrentDeviceAlone) {
  this->run(allocbench::conformance::check_current_device);
}

REGISTER_TYPED_TEST_SUITE_P(AllocatorConformance, BlocksAreAlignedAndSeparate, AcceptsZeroBytes,
                            SurvivesImpossibleRequests, KeepsDataUnderChurn, KeepsDataAcrossThreads,
                            ReusesSafelyOnTheSameStream, ReusesSafelyOnAnotherStream,
                            FollowsTheFreeingStream, IsNotMisledByAnInheritedHandle,
                            TellsPerThreadStreamsApart, LeavesAGraphCaptureValid,
                            LeavesTheCurrentDeviceAlone);
GTEST_ALLOW_UNINSTANTIATED_PARAMETERIZED_TEST(AllocatorConformance);
