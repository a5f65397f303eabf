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

/// How much of the L2 cache is set aside for persisting accesses. Zero if the GPU has no such part.
std::size_t set_aside_bytes() {
  std::size_t bytes = 0;
  if (cudaDeviceGetLimit(&bytes, cudaLimitPersistingL2CacheSize) == cudaSuccess) return bytes;
  cudaGetLastError();
  return 0;
}

void set_aside(std::size_t bytes) {
  // Under MPS the size is the server's, and cannot be changed.
  if (cudaDeviceSetLimit(cudaLimitPersistingL2CacheSize, bytes) != cudaSuccess) cudaGetLastError();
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
  // Ordinary reads evict nothing that persists, so that part of the cache is given up meanwhile.
  const std::size_t persisting_bytes = set_aside_bytes();
  if (persisting_bytes != 0) {
    stream_.synchronize();
    check(cudaCtxResetPersistingL2Cache(), "cudaCtxResetPersistingL2Cache");
    set_aside(0);
  }
  const auto blocks = static_cast<unsigned>(bytes_ / sizeof(uint4) / block_threads);
  read_all<<<blocks, block_threads, 0, stream_.get()>>>(static_cast<uint4*>(buffer_));
  check(cudaGetLastError(), "flushing the cache");
  if (persisting_bytes != 0) {
    stream_.synchronize();
    set_aside(persisting_bytes);
  }
}

}  // namespace allocbench
