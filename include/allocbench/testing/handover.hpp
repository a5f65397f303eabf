#pragma once

#include <chrono>
#include <optional>
#include <thread>
#include <vector>

#include <gtest/gtest.h>

#include <allocbench/cuda/event.hpp>
#include <allocbench/tensor/tensor.hpp>
#include <allocbench/testing/stream_hold.hpp>
#include <allocbench/testing/subject.hpp>

namespace allocbench::conformance {

/// Memory that is freed with writes still queued on it, and then asked for again. If the allocator
/// hands it over too early, those writes land on top of the new owner's.
class Handover {
 public:
  explicit Handover(const Subject& subject)
      : subject_(subject), zeros_(zeros<std::byte>({block_bytes}, subject.device)) {
    synchronize(subject.device);
  }

  /// Allocates on `first`, then writes and frees on `last`, which stays busy.
  void free_while_busy(StreamRef first, StreamRef last) {
    for (int i = 0; i < block_count; ++i) freed_.push_back(subject_.allocate(first, block_bytes));
    order_after(last, first);
    hold_.emplace(last, subject_.options.hold_limit);
    for (const Allocation& block : freed_) write_late(last, block);
    for (const Allocation& block : freed_) subject_.free(last, block);
  }

  /// Allocates as much on `stream`, and expects what it writes there to last.
  void expect_safe_reuse(StreamRef stream) {
    constexpr unsigned char value = 0x5C;
    std::vector<Allocation> blocks;
    bool reused = false;
    for (int i = 0; i < block_count; ++i) {
      blocks.push_back(subject_.allocate(stream, block_bytes));
      subject_.fill(stream, blocks.back(), value);
      reused |= blocks.back().overlaps(freed_);
    }
    if (reused) let_overtake(stream);
    hold_.reset();
    synchronize(subject_.device);
    for (const Allocation& block : blocks) {
      EXPECT_TRUE(subject_.holds(stream, block, value))
          << "The block at " << block.pointer
          << " was reused while work queued before its free could still write to it";
      subject_.free(stream, block);
    }
    stream.synchronize();
  }

 private:
  static constexpr int block_count = 4;
  static constexpr std::size_t block_bytes = std::size_t{1} << 20;

  void write_late(StreamRef stream, const Allocation& block) const {
    // Only the CPU writes other host memory, and it is done before the free.
    if (!is_gpu_reachable(subject_.allocator.kind())) return subject_.fill(stream, block, 0);
    const auto guard = stream.scope();
    check(cudaMemcpyAsync(block.pointer, zeros_.data(), block.bytes, cudaMemcpyDefault, stream),
          "cudaMemcpyAsync");
  }

  /// Gives the stream time to run ahead of the held one. If it was made to wait, it never does.
  static void let_overtake(StreamRef stream) {
    for (int tries = 0; tries < 20 && !stream.is_idle(); ++tries) {
      std::this_thread::sleep_for(std::chrono::milliseconds{1});
    }
  }

  const Subject& subject_;
  Tensor<std::byte> zeros_;
  std::vector<Allocation> freed_;
  std::optional<StreamHold> hold_;
};

}  // namespace allocbench::conformance
