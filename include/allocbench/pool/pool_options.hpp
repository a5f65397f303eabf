#pragma once

#include <cstddef>
#include <limits>

namespace allocbench {

struct PoolOptions {
  /// The most that the pool reserves. It grows in pages of 2 MiB, so this is rounded up to one.
  std::size_t limit_bytes = std::numeric_limits<std::size_t>::max();
  /// Other streams may hold this much free memory before a stream that needs some takes theirs
  /// instead of growing the pool.
  std::size_t stream_slack_bytes = std::size_t{32} << 20;
  /// Map pages into one address range where the GPU can. Off, the pool grows by cudaMalloc, which
  /// fragments more but suits cudaIpcGetMemHandle.
  bool map_pages = true;
  /// Stay within about 1% of the live peak: take other streams' memory and stitch free pages
  /// together rather than grow. Stitching needs `map_pages`.
  bool compact = false;
  /// PyTorch's rule: freed memory stays with its stream, and passes to another only after a wait
  /// for the whole GPU, as after cudaFree. The pool waits so when it runs out, and in `trim`.
  bool per_stream = false;
  /// Promises that no Stream captures a graph outside a Pool::CaptureScope. Reusing memory on one
  /// then makes no CUDA call. If the promise is broken, a graph may overwrite later blocks.
  bool assume_no_capture = false;
};

struct PoolStats {
  std::size_t live_bytes = 0;  ///< As requested, before rounding.
  std::size_t live_blocks = 0;
  std::size_t reserved_bytes = 0;
  std::size_t peak_live_bytes = 0;
  std::size_t peak_reserved_bytes = 0;
  std::size_t largest_free_block = 0;
  std::size_t invalid_frees = 0;    ///< Double frees and foreign pointers, all ignored.
  std::size_t stitched_blocks = 0;  ///< Requests so far that were served from scattered pages.
  std::size_t remapped_bytes = 0;   ///< Mapped for those so far. A repeated stitch maps nothing.
};

}  // namespace allocbench
