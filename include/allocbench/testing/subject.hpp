#pragma once

#include <algorithm>
#include <chrono>
#include <cstring>
#include <vector>

#include <allocbench/memory/allocator.hpp>

namespace allocbench::conformance {

/// What an allocator promises. A promise that is off skips its test.
struct Options {
  /// The checks try each power of two up to this.
  std::size_t max_alignment = default_alignment;
  bool thread_safe = true;
  /// It is not misled when two streams have one handle: a destroyed stream and its heir, or
  /// cudaStreamPerThread in two threads.
  bool tells_streams_apart = true;
  /// During a graph capture it either works or throws, and the capture stays valid.
  bool capture_safe = true;
  /// For pinned memory: the CPU may write a new block without waiting for the stream.
  bool host_ready_at_once = true;
  /// The longest that a stream is held busy. An allocator that blocks the host waits this out.
  std::chrono::milliseconds hold_limit{100};
};

struct Allocation {
  void* pointer = nullptr;
  std::size_t bytes = 0;
  std::size_t alignment = default_alignment;

  std::uintptr_t address() const noexcept { return reinterpret_cast<std::uintptr_t>(pointer); }
  bool overlaps(const Allocation& other) const noexcept {
    return address() < other.address() + other.bytes && other.address() < address() + bytes;
  }
  bool overlaps(const std::vector<Allocation>& others) const {
    return std::any_of(others.begin(), others.end(),
                       [&](const Allocation& other) { return overlaps(other); });
  }
};

/// An allocator under test, with the ways to use its kind of memory.
struct Subject {
  AllocatorRef allocator;
  Device device;
  Options options;

  Allocation allocate(StreamRef stream, std::size_t bytes,
                      std::size_t alignment = default_alignment) const {
    return {allocator.allocate(stream, bytes, alignment), bytes, alignment};
  }
  void free(StreamRef stream, const Allocation& block) const noexcept {
    allocator.deallocate(stream, block.pointer, block.bytes, block.alignment);
  }

  /// Sets every byte, as early as the block's owner may.
  void fill(StreamRef stream, const Allocation& block, unsigned char value) const {
    if (allocator.kind() == MemoryKind::device) {
      const auto guard = stream.scope();
      return check(cudaMemsetAsync(block.pointer, value, block.bytes, stream), "cudaMemsetAsync");
    }
    if (!options.host_ready_at_once) stream.synchronize();
    std::memset(block.pointer, value, block.bytes);
  }

  /// Waits for the stream, and says whether every byte has this value.
  bool holds(StreamRef stream, const Allocation& block, unsigned char value) const {
    std::vector<unsigned char> copy;
    const void* data = block.pointer;
    if (allocator.kind() == MemoryKind::device) {
      copy.resize(block.bytes);
      data = copy.data();
      const auto guard = stream.scope();
      check(cudaMemcpyAsync(copy.data(), block.pointer, block.bytes, cudaMemcpyDefault, stream),
            "cudaMemcpyAsync");
    }
    stream.synchronize();
    const auto* bytes = static_cast<const unsigned char*>(data);
    return bytes[0] == value && std::memcmp(bytes, bytes + 1, block.bytes - 1) == 0;
  }
};

}  // namespace allocbench::conformance
