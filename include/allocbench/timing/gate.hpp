#pragma once

#include <chrono>

#include <allocbench/cuda/stream.hpp>

namespace allocbench {

/// Holds a stream with a spinning kernel while work is queued behind it, so that the work then
/// runs without gaps. The kernel gives up at a time-out, so a call that blocks cannot hang.
class Gate {
 public:
  Gate();
  ~Gate();
  Gate(const Gate&) = delete;
  Gate& operator=(const Gate&) = delete;

  /// The previous kernel must have ended.
  void close(StreamRef stream, std::chrono::nanoseconds timeout);
  void open() noexcept;
  /// Whether the kernel gave up before `open`. Synchronise the stream first.
  bool timed_out() const noexcept;

  struct Flags;

 private:
  Flags* flags_ = nullptr;  // In pinned memory that the kernel can see.
};

/// Queues a one-thread kernel that runs for `duration` by the GPU's own clock.
void spin(StreamRef stream, std::chrono::nanoseconds duration);

}  // namespace allocbench
