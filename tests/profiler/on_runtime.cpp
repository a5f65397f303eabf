// Makes a known set of calls through the CUDA runtime, and fails if any of them does.
// tests/python/binary/test_profile_gpu.py has their counts.

#include <chrono>
#include <cstdio>
#include <cstdlib>
#include <thread>
#include <vector>

#include <cuda_runtime_api.h>

namespace {

constexpr std::size_t mib = 1 << 20;

void must(cudaError_t status) {
  if (status == cudaSuccess) return;
  std::puts(cudaGetErrorName(status));
  std::exit(1);
}

void churn() {
  std::vector<char> host(2 * mib, 1);
  for (int i = 0; i < 100; ++i) {
    cudaStream_t stream = nullptr;
    void* block = nullptr;
    must(cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking));
    must(cudaMalloc(&block, 4 * mib));  // site: allocate
    must(cudaMemcpy(block, host.data(), 2 * mib, cudaMemcpyHostToDevice));
    must(cudaMemcpyAsync(host.data(), block, 100, cudaMemcpyDefault, stream));
    must(cudaMemcpyAsync(host.data(), block, 10, cudaMemcpyDeviceToHost, cudaStreamPerThread));
    must(cudaFree(block));
    must(cudaStreamDestroy(stream));
  }
}

/// Another thread copies all the while, so a careless question to a stream would ruin a capture.
void capture(void* block, char* pinned) {
  cudaStream_t streams[2] = {};
  for (cudaStream_t& each : streams) must(cudaStreamCreateWithFlags(&each, cudaStreamNonBlocking));
  std::thread beside{[&] {
    for (int i = 0; i < 5000; ++i)
      must(cudaMemcpyAsync(pinned + 1024, block, 8, cudaMemcpyDeviceToHost, streams[1]));
  }};
  for (int i = 0; i < 200; ++i) {
    cudaGraph_t graph = nullptr;
    must(cudaStreamBeginCapture(streams[0], cudaStreamCaptureModeGlobal));
    must(cudaMemcpyAsync(block, pinned, 64, cudaMemcpyHostToDevice, streams[0]));
    must(cudaStreamEndCapture(streams[0], &graph));
    must(cudaGraphDestroy(graph));
  }
  beside.join();
  must(cudaDeviceSynchronize());
}

/// Allocates 1, 2 and 3 bytes while each kind of stream is held up, and then 4 with none busy.
void beside_work() {
  cudaStream_t streams[] = {cudaStreamPerThread, nullptr, nullptr};
  must(cudaStreamCreate(&streams[1]));
  must(cudaStreamCreateWithPriority(&streams[2], cudaStreamNonBlocking, 0));
  const auto hold = [](void*) { std::this_thread::sleep_for(std::chrono::milliseconds{100}); };
  for (std::size_t i = 0; i < 4; ++i) {
    void* block = nullptr;
    if (i < 3) must(cudaLaunchHostFunc(streams[i], hold, nullptr));
    must(cudaMalloc(&block, i + 1));
    must(cudaDeviceSynchronize());
  }
}

void other_calls() {
  std::vector<char> host(mib, 1);
  void* block = nullptr;
  void* pinned = nullptr;
  must(cudaMallocAsync(&block, mib, nullptr));
  must(cudaMallocHost(&pinned, 4096));
  must(cudaMemcpy2D(block, 512, host.data(), 256, 100, 10, cudaMemcpyHostToDevice));
  must(cudaMemcpy(static_cast<char*>(block) + 4096, block, 512, cudaMemcpyDeviceToDevice));
  must(cudaHostRegister(host.data(), mib, cudaHostRegisterDefault));
  must(cudaMemcpy(block, host.data(), 5000, cudaMemcpyDefault));
  must(cudaHostUnregister(host.data()));
  capture(block, static_cast<char*>(pinned));
  must(cudaFreeHost(pinned));
  must(cudaFreeAsync(block, nullptr));
}

}  // namespace

int main() {
  beside_work();
  other_calls();
  must(cudaDeviceReset());  // With streams alive, which must never be asked again.
  std::thread threads[] = {std::thread{churn}, std::thread{churn}};
  for (std::thread& thread : threads) thread.join();
  std::puts("done");
}
