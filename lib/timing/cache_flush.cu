#include <allocbench/timing/cache_flush.hpp>

namespace allocbench {
namespace {

constexpr unsigned block_threads = 256;

// Reads rather than writes: dirty lines would be written back on the next operation's time.
__global__ void read_all(uint4* words) {
  const uint4 word = words[(std::size_t{blockIdx.x} * blockDim.x) + threadIdx.x];
  // Never true, as the buffer holds zeros, but it keeps the load.
  if ((word.x | word.y | word.z | word.w) != 0) words[0] = uint4{};
}

}  // namespace

CacheFlush::CacheFlush(StreamRef stream)
    : stream_(stream),
      bytes_(std::size_t{4} *
             static_cast<std::size_t>(stream.device().attribute(cudaDevAttrL2CacheSize))) {
  const DeviceGuard guard{stream.device()};
  check(cudaMalloc(&buffer_, bytes_), "cudaMalloc for the cache flush");
  warn_if_failed(cudaMemsetAsync(buffer_, 0, bytes_, stream), "cudaMemsetAsync");
}

CacheFlush::~CacheFlush() { warn_if_failed(cudaFree(buffer_), "cudaFree"); }

void CacheFlush::queue() const {
  const DeviceGuard guard{stream_.device()};
  const auto blocks = static_cast<unsigned>(bytes_ / sizeof(uint4) / block_threads);
  read_all<<<blocks, block_threads, 0, stream_.get()>>>(static_cast<uint4*>(buffer_));
  check(cudaGetLastError(), "flushing the cache");
}

}  // namespace allocbench
