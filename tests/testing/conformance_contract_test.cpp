// The public conformance suite, over every built-in allocator.

#include <memory>

#include <allocbench/interop/cub_caching.hpp>
#include <allocbench/memory/malloc_async.hpp>
#include <allocbench/pool/arena.hpp>
#include <allocbench/pool/pinned_pool.hpp>
#include <allocbench/pool/pool.hpp>
#include <allocbench/testing/allocator_conformance.hpp>

#include "support.hpp"

namespace {

namespace ab = allocbench;
using ab::conformance::Options;
using support::mib;

template <class Allocator>
struct Plain {
  static auto make(ab::Device /*device*/) { return std::make_unique<Allocator>(); }
};

template <std::uint64_t Threshold>
struct Async {
  static auto make(ab::Device device) {
    return std::make_unique<ab::MallocAsync>(device, Threshold);
  }
};

struct Cub : Plain<ab::CubCaching> {
  static void adjust(Options& options) {
    options.tells_streams_apart = false;
    options.capture_safe = false;
  }
};

struct ResettingArena {
  static auto make(ab::Device device) {
    return std::make_unique<ab::Arena>(device, 16 * mib, ab::Arena::Reset::when_empty);
  }
};

struct DefaultPool : Plain<ab::Pool> {
  static void adjust(Options& options) { options.max_alignment = 2 * mib; }
};

/// Too small to grow its way out of taking a busy stream's memory.
template <bool MapPages>
struct TightPool {
  static auto make(ab::Device device) {
    return std::make_unique<ab::Pool>(device, ab::PoolOptions{4 * mib, 0, MapPages});
  }
};

struct TightPinnedPool {
  static auto make(ab::Device /*device*/) { return std::make_unique<ab::PinnedPool>(4 * mib); }
};

/// Spelled like a resource of CCCL 3.1 or RMM: it takes a stream type of its own.
struct ForeignResource {
  struct ForeignStream {
    ForeignStream(cudaStream_t stream) : handle(stream) {}
    cudaStream_t handle;
  };
  void* allocate(ForeignStream stream, std::size_t bytes, std::size_t alignment) {
    return pool.allocate(stream.handle, bytes, alignment);
  }
  void deallocate(ForeignStream stream, void* pointer, std::size_t bytes, std::size_t alignment) {
    pool.deallocate(stream.handle, pointer, bytes, alignment);
  }
  ab::Pool pool;
};

struct OlderResource {
  void* allocate_async(std::size_t bytes, std::size_t alignment, cudaStream_t stream) {
    return pool.allocate(stream, bytes, alignment);
  }
  void deallocate_async(void* pointer, std::size_t bytes, std::size_t alignment,
                        cudaStream_t stream) {
    pool.deallocate(stream, pointer, bytes, alignment);
  }
  ab::Pool pool;
};

struct Adapted {
  static auto make(ab::Device /*device*/) {
    return std::make_unique<ab::LegacyAdaptor<OlderResource>>(std::in_place);
  }
};

using BuiltIn =
    testing::Types<Plain<ab::CudaMalloc>, Async<ab::MallocAsync::keep_everything>,
                   Async<ab::MallocAsync::keep_nothing>, Cub, ResettingArena, DefaultPool,
                   TightPool<true>, TightPool<false>, Plain<ab::PinnedPool>, TightPinnedPool,
                   Plain<ab::Pinned>, Plain<ab::HugeRegistered>, Plain<ab::Pageable>,
                   Plain<ab::HugePageable>, Plain<ab::Shared>, Plain<ForeignResource>, Adapted>;
INSTANTIATE_TYPED_TEST_SUITE_P(BuiltIn, AllocatorConformance, BuiltIn);

}  // namespace
