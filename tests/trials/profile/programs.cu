// Programs with one fault each, and with the cure that `allocbench profile` names for it.
// Usage: profile_programs NAME. It prints its process id when ready. Each line of input, "stock" or
// "cured", then runs one round, and is answered with its seconds.

#include <chrono>
#include <iostream>
#include <map>
#include <string>
#include <vector>

#include <unistd.h>

#include <allocbench/pool/pinned_pool.hpp>
#include <allocbench/pool/pool.hpp>
#include <allocbench/tensor/batch.cuh>

namespace {

namespace ab = allocbench;
constexpr std::size_t mib = 1 << 20;

__device__ unsigned long long now() {
  unsigned long long nanoseconds = 0;
  asm volatile("mov.u64 %0, %%globaltimer;" : "=l"(nanoseconds));
  return nanoseconds;
}

__global__ void work_for(unsigned long long nanoseconds) {
  const unsigned long long end = now() + nanoseconds;
  while (now() < end) {
  }
}

void must(cudaError_t status) { ab::check(status, "a CUDA call"); }

struct Bench {
  ab::Stream stream{ab::Device::cuda(0)};
  ab::Stream side{stream.device()};
  ab::Pool pool{stream.device()};
  ab::PinnedPool pinned_pool;
  std::vector<char> host = std::vector<char>(512 * mib, 1);
  ab::Tensor<char> gpu = ab::empty<char>({64 * mib}, stream);

  void compute(unsigned long long microseconds) const {
    work_for<<<1, 1, 0, stream.get()>>>(1000 * microseconds);
  }
  ab::View<char> on_host(std::size_t offset, std::size_t bytes) {
    return {host.data() + offset, {bytes}, ab::MemoryKind::pageable};
  }
  ab::View<char> on_gpu(std::size_t offset, std::size_t bytes) {
    return gpu.view().part(offset, bytes);
  }
  static void copy(ab::View<char> to, ab::View<char> from, const ab::Stream& on, bool cured) {
    if (cured) return ab::copy(to, from, on);
    must(cudaMemcpyAsync(to.data(), from.data(), to.size(), cudaMemcpyDefault, on.get()));
  }
  void with_scratch(std::size_t bytes, unsigned long long microseconds, bool cured) {
    void* scratch = cured ? pool.allocate(stream, bytes) : nullptr;
    if (!cured) must(cudaMalloc(&scratch, bytes));
    compute(microseconds);
    cured ? pool.deallocate(stream, scratch) : must(cudaFree(scratch));
  }
};

void uploads(Bench& b, bool cured) {
  for (std::size_t i = 0; i < 16; ++i) {
    Bench::copy(b.on_gpu(0, 32 * mib), b.on_host(i * 32 * mib, 32 * mib), b.stream, cured);
    b.compute(1000);
    b.stream.synchronize();
  }
}

void downloads(Bench& b, bool cured) {
  for (std::size_t i = 0; i < 20; ++i) {
    b.compute(2000);
    Bench::copy(b.on_host(i * 24 * mib, 24 * mib), b.on_gpu(0, 24 * mib), b.stream, cured);
  }
}

void allocations(Bench& b, bool cured) {
  for (std::size_t i = 0; i < 400; ++i) b.with_scratch((4 + (i % 3 * 4)) * mib, 20, cured);
}

void pinning(Bench& b, bool cured) {
  for (int i = 0; i < 12; ++i) {
    void* buffer = cured ? b.pinned_pool.allocate(b.stream, 16 * mib) : nullptr;
    if (!cured) must(cudaMallocHost(&buffer, 16 * mib));
    must(cudaMemcpyAsync(b.gpu.data(), buffer, 16 * mib, cudaMemcpyDefault, b.stream.get()));
    b.stream.synchronize();
    cured ? b.pinned_pool.deallocate(b.stream, buffer, 16 * mib) : must(cudaFreeHost(buffer));
  }
}

void registration(Bench& b, bool cured) {
  for (std::size_t i = 0; i < 16; ++i) {
    const ab::View<char> from = b.on_host(i * 32 * mib, 32 * mib);
    if (!cured) must(cudaHostRegister(from.data(), from.size(), cudaHostRegisterDefault));
    Bench::copy(b.on_gpu(0, from.size()), from, b.stream, cured);
    b.stream.synchronize();
    if (!cured) must(cudaHostUnregister(from.data()));
  }
}

void small_uploads(Bench& b, bool cured) {
  for (std::size_t step = 0; step < 30; ++step) {
    ab::CopyBatch batch;
    for (std::size_t i = 0; i < 800; ++i) {
      const ab::View<char> to = b.on_gpu(i * 8192, 2048);
      const ab::View<char> from = b.on_host((step * 8 * mib) + (i * 8192), 2048);
      cured ? batch.add(to, from) : Bench::copy(to, from, b.stream, false);
    }
    batch.run(b.stream, b.pool);
    b.compute(500);
    b.stream.synchronize();
  }
}

void element_reads(Bench& b, bool cured) {
  for (int step = 0; step < 10; ++step) {
    b.compute(1000);
    const std::size_t bytes = cured ? 4000 : 4;
    for (std::size_t at = 0; at < 4000; at += bytes)
      Bench::copy(b.on_host(at, bytes), b.on_gpu(at, bytes), b.stream, cured);
  }
}

/// GPU-bound: each slow upload ends before the kernel beside it does.
void hidden_uploads(Bench& b, bool cured) {
  for (std::size_t i = 0; i < 8; ++i) {
    b.compute(15000);
    Bench::copy(b.on_gpu(0, 48 * mib), b.on_host(i * 48 * mib, 48 * mib), b.side, cured);
    must(cudaDeviceSynchronize());
  }
}

/// GPU-bound: each cudaFree takes 10 ms, nearly all of it waiting for the kernel.
void waiting_frees(Bench& b, bool cured) {
  for (int i = 0; i < 12; ++i) b.with_scratch(8 * mib, 10000, cured);
}

}  // namespace

int main(int argc, char** argv) try {
  const std::map<std::string, void (*)(Bench&, bool)> programs{{"uploads", uploads},
                                                               {"downloads", downloads},
                                                               {"allocations", allocations},
                                                               {"pinning", pinning},
                                                               {"registration", registration},
                                                               {"small_uploads", small_uploads},
                                                               {"element_reads", element_reads},
                                                               {"hidden_uploads", hidden_uploads},
                                                               {"waiting_frees", waiting_frees}};
  const auto round = programs.at(argc == 2 ? argv[1] : "");
  Bench bench;
  bench.compute(1);
  must(cudaDeviceSynchronize());
  std::cout << getpid() << '\n' << std::flush;
  for (std::string line; std::getline(std::cin, line);) {
    const auto start = std::chrono::steady_clock::now();
    round(bench, line == "cured");
    must(cudaDeviceSynchronize());
    const std::chrono::duration<double> took = std::chrono::steady_clock::now() - start;
    std::cout << took.count() << '\n' << std::flush;
  }
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
