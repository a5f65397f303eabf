// Holds an allocator of your own to the contract that the built-in ones keep.

#include <memory>

#include <allocbench/testing/allocator_conformance.hpp>

#include "rounding_allocator.hpp"

struct Rounding {
  static auto make(allocbench::Device gpu) { return std::make_unique<RoundingAllocator>(gpu); }
};
INSTANTIATE_TYPED_TEST_SUITE_P(Mine, AllocatorConformance, Rounding);
