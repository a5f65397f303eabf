#pragma once

#include <exception>
#include <future>
#include <limits>
#include <optional>
#include <random>
#include <vector>

#include <gtest/gtest.h>

#include <allocbench/testing/handover.hpp>
#include <allocbench/testing/scoped_capture.hpp>

// The checks behind the AllocatorConformance suite. Each reports to the running GoogleTest test,
// needs the subject's device to be current, and keeps at most 4 MiB allocated.

namespace allocbench::conformance {
namespace detail {

/// Replaces random blocks with new ones, each filled with a value that it must keep.
inline void churn(const Subject& subject, const std::vector<StreamRef>& streams, unsigned seed,
                  int steps) {
  struct FilledBlock {
    Allocation block;
    std::size_t stream = 0;
    unsigned char value = 0;
  };
  std::mt19937 random{seed};
  std::vector<FilledBlock> blocks(8);
  const auto retire = [&](const FilledBlock& filled) {
    if (filled.block.pointer == nullptr) return;
    EXPECT_TRUE(subject.holds(streams[filled.stream], filled.block, filled.value))
        << "The live block at " << filled.block.pointer << " was overwritten";
    subject.free(streams[random() % streams.size()], filled.block);
  };
  for (int step = 0; step < steps; ++step) {
    FilledBlock& filled = blocks[random() % blocks.size()];
    retire(filled);
    const std::size_t largest = std::size_t{256} << (random() % 9);
    filled.stream = random() % streams.size();
    filled.block = subject.allocate(streams[filled.stream], 1 + (random() % largest));
    filled.value = static_cast<unsigned char>(random());
    subject.fill(streams[filled.stream], filled.block, filled.value);
  }
  for (const FilledBlock& filled : blocks) retire(filled);
  for (const StreamRef& stream : streams) stream.synchronize();
}

inline void expect_usable(const Subject& subject, StreamRef stream) {
  const Allocation block = subject.allocate(stream, 4096);
  subject.fill(stream, block, 7);
  EXPECT_TRUE(subject.holds(stream, block, 7));
  subject.free(stream, block);
  stream.synchronize();
}

}  // namespace detail

inline void check_blocks_are_aligned_and_separate(const Subject& subject) {
  const Stream stream;
  for (std::size_t alignment = 1; alignment <= subject.options.max_alignment; alignment *= 2) {
    std::vector<Allocation> blocks;
    for (const std::size_t bytes : {4096U, 1U, 257U, 100'001U}) {
      const Allocation block = subject.allocate(stream, bytes, alignment);
      ASSERT_NE(block.pointer, nullptr);
      EXPECT_EQ(block.address() % alignment, 0U) << "Misaligned, for alignment " << alignment;
      EXPECT_FALSE(block.overlaps(blocks)) << "Two live blocks overlap";
      subject.fill(stream, block, static_cast<unsigned char>(bytes % 251));
      blocks.push_back(block);
    }
    for (const Allocation& block : blocks) {
      EXPECT_TRUE(subject.holds(stream, block, static_cast<unsigned char>(block.bytes % 251)));
      subject.free(stream, block);
    }
  }
  stream.synchronize();
}

inline void check_zero_bytes(const Subject& subject) {
  const Stream stream;
  EXPECT_NO_THROW(subject.free(stream, subject.allocate(stream, 0)));
  detail::expect_usable(subject, stream);
}

inline void check_impossible_requests(const Subject& subject) {
  const Stream stream;
  // The second wraps around to a small size if it is rounded up without a check.
  for (const std::size_t bytes : {std::size_t{1} << 62, std::numeric_limits<std::size_t>::max()}) {
    EXPECT_THROW(subject.free(stream, subject.allocate(stream, bytes)), std::exception)
        << "It claimed to allocate " << bytes << " bytes";
  }
  EXPECT_EQ(cudaGetLastError(), cudaSuccess) << "The next kernel launch would get this error";
  detail::expect_usable(subject, stream);
}

inline void check_churn(const Subject& subject) {
  const Stream first;
  const Stream second;
  detail::churn(subject, {first, second, second.get(), cudaStreamLegacy}, 1, 100);
}

inline void check_threads(const Subject& subject) {
  if (!subject.options.thread_safe) GTEST_SKIP() << "Options::thread_safe is off";
  const Stream common;
  std::vector<std::future<void>> threads;
  threads.reserve(4);
  for (unsigned seed = 0; seed < 4; ++seed) {
    threads.push_back(std::async(std::launch::async, [&, seed] {
      subject.device.make_current();
      const Stream own;
      detail::churn(subject, {own, common}, seed, 30);
    }));
  }
  for (auto& thread : threads) thread.get();
}

inline void check_reuse_on_the_same_stream(const Subject& subject) {
  const Stream stream;
  Handover handover{subject};
  handover.free_while_busy(stream, stream);
  handover.expect_safe_reuse(stream);
}

inline void check_reuse_on_another_stream(const Subject& subject) {
  const Stream busy;
  const Stream other;
  Handover handover{subject};
  handover.free_while_busy(busy, busy);
  handover.expect_safe_reuse(other);
}

inline void check_free_on_another_stream(const Subject& subject) {
  const Stream first;
  const Stream busy;
  Handover handover{subject};
  handover.free_while_busy(first.get(), busy.get());
  handover.expect_safe_reuse(first.get());
}

inline void check_inherited_handle(const Subject& subject) {
  if (!subject.options.tells_streams_apart) GTEST_SKIP() << "Options::tells_streams_apart is off";
  Handover handover{subject};
  {
    const Stream destroyed;
    handover.free_while_busy(destroyed.get(), destroyed.get());
  }
  const Stream heir;
  handover.expect_safe_reuse(heir.get());
}

inline void check_per_thread_streams(const Subject& subject) {
  if (!subject.options.tells_streams_apart) GTEST_SKIP() << "Options::tells_streams_apart is off";
  Handover handover{subject};
  handover.free_while_busy(cudaStreamPerThread, cudaStreamPerThread);
  std::async(std::launch::async, [&] {
    subject.device.make_current();
    handover.expect_safe_reuse(cudaStreamPerThread);
  }).get();
}

inline void check_graph_capture(const Subject& subject) {
  if (!subject.options.capture_safe) GTEST_SKIP() << "Options::capture_safe is off";
  const Stream stream;
  for (const StreamRef& named : {StreamRef{stream}, StreamRef{stream.get()}}) {
    // The first round finds the allocator empty, and the second with memory to reuse.
    for (int round = 0; round < 2; ++round) {
      ScopedCapture capture{stream};
      std::optional<Allocation> block;
      try {
        block = subject.allocate(named, 4096);
      } catch (const std::exception&) {
        block.reset();  // Refusing is allowed.
      }
      if (block) subject.free(named, *block);
      ASSERT_TRUE(capture.end()) << "The allocator invalidated a graph capture";
      detail::expect_usable(subject, named);
    }
  }
}

/// With several GPUs, another one is current during the free.
inline void check_current_device(const Subject& subject) {
  const Stream stream;
  const Allocation block = subject.allocate(stream, 4096);
  EXPECT_EQ(Device::current().name(), subject.device.name());
  subject.fill(stream, block, 1);
  {
    const Device other = Device::cuda((subject.device.index() + 1) % Device::count());
    const DeviceGuard guard{other};
    subject.free(stream, block);
    EXPECT_EQ(Device::current().name(), other.name()) << "A free changed the current device";
  }
  EXPECT_EQ(cudaGetLastError(), cudaSuccess);
  detail::expect_usable(subject, Stream{});
  stream.synchronize();
}

}  // namespace allocbench::conformance
