// Usage: on_fake_driver THREADS ROUNDS. Each round makes four calls. Prints its peak memory in KiB.

#include <cstdio>
#include <fstream>
#include <string>
#include <thread>
#include <vector>

#include <cuda.h>

namespace {

void rounds(long count) {
  const char source[8] = {};
  for (long i = 0; i < count; ++i) {
    CUdeviceptr block = 0;
    cuMemAlloc(&block, 1000);            // site: allocate
    cuMemcpyHtoD(block, source, 3);      // site: first upload
    cuMemcpyHtoD(block + 4, source, 4);  // site: second upload
    cuMemFree(block);                    // site: free
  }
}

}  // namespace

int main(int /*argc*/, char** argv) {
  cuInit(0);
  std::vector<std::thread> threads(std::stoul(argv[1]));
  for (std::thread& thread : threads) thread = std::thread{rounds, std::stol(argv[2])};
  for (std::thread& thread : threads) thread.join();
  std::ifstream status{"/proc/self/status"};
  for (std::string word; status >> word;) {
    if (word == "VmHWM:" && status >> word) std::puts(word.c_str());
  }
}
