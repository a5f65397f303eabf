#pragma once

#include "gpu_timer.hpp"

namespace allocbench::detail {

/// Throws CaptureRefused if `stream` cannot take part in a capture that begins on `origin`.
void refuse_uncapturable(StreamRef stream, StreamRef origin);

/// Captures what `work` queues on `stream`, and returns the call that replays it there. Throws
/// CaptureRefused, with the capture ended, if that fails in any way or captures nothing. What was
/// captured until then is queued once, because the program may keep the tensors that it writes.
GpuTimer::Work capture_graph(StreamRef stream, const GpuTimer::Work& work,
                             const LibraryCapture& library);

}  // namespace allocbench::detail
