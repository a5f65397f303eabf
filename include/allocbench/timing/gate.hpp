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

  /// Queues the kernel on `stream`. The previous one must have ended. Throws CudaError.
  void close(StreamRef stream, std::chrono::nanoseconds timeout);
  /// Lets the kernel end.
  void open() noexcept;
  /// Whether the kernel has given up. The answer is final once the stream has passed it.
  bool timed_out() const noexcept;

  struct Flags;

 private:
  Flags* flags_ = nullptr;  // In pinned memory that the kernel can see.
};

/// Queues a one-thread kernel that runs for `duration` by the GPU's own clock. Throws
/// std::invalid_argument if that is negative.
void spin(StreamRef stream, std::chrono::nanoseconds duration);

}  // namespace allocbench
