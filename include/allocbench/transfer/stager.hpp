#pragma once

#include <cstddef>
#include <stdexcept>

#include <allocbench/transfer/detail/ring.hpp>
#include <allocbench/transfer/stager_options.hpp>

namespace allocbench {

/// Staged copies with a ring and threads of your own choosing. `copy` has its own.
///
/// Thread-safe. Copies take turns, but none waits out another's busy stream. They throw CudaError,
/// OutOfMemory if the ring cannot be pinned, and CaptureError in a graph capture. After a failure
/// the source is intact and the Stager usable.
class Stager {
 public:
  /// Starts the threads; the first copy pins the ring. Throws std::invalid_argument.
  explicit Stager(const StagerOptions& options = {})
      : ring_(detail::CopyTeam::make(validated(options).threads - 1), options.slot_bytes,
              options.slots) {}

  /// From host to device memory, in stream order. On return `from` may change.
  void upload(void* to, const void* from, std::size_t bytes, StreamRef stream) {
    ring_.upload(to, from, bytes, stream);
  }

  /// From device to host memory, in stream order. On return `to` is complete.
  void download(void* to, const void* from, std::size_t bytes, StreamRef stream) {
    ring_.download(to, from, bytes, stream);
  }

 private:
  static const StagerOptions& validated(const StagerOptions& options) {
    if (options.threads - 1 < 256 && options.slots - 1 < 1024 &&
        options.slot_bytes - 1 < (std::size_t{1} << 30))
      return options;
    throw std::invalid_argument(
        "a Stager takes 1 to 256 threads, and 1 to 1024 slots of 1 byte to 1 GiB");
  }

  detail::Ring ring_;
};

}  // namespace allocbench
