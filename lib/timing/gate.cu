#include <atomic>
#include <cstdint>

#include <allocbench/timing/gate.hpp>

namespace allocbench {

struct Gate::Flags {
  volatile int open;
  volatile int timed_out;
};

namespace {

__device__ std::uint64_t gpu_nanoseconds() {
  std::uint64_t now = 0;
  asm volatile("mov.u64 %0, %%globaltimer;" : "=l"(now));
  return now;
}

__global__ void hold(Gate::Flags* flags, std::uint64_t timeout) {
  const std::uint64_t start = gpu_nanoseconds();
  while (flags->open == 0) {
    if (gpu_nanoseconds() - start < timeout) continue;
    flags->timed_out = 1;
    return;
  }
}

__global__ void spin_for(std::uint64_t duration) {
  const std::uint64_t start = gpu_nanoseconds();
  while (gpu_nanoseconds() - start < duration) {
  }
}

template <class... Parameters, class... Arguments>
void launch_one_thread(void (*kernel)(Parameters...), StreamRef stream, Arguments... arguments) {
  const DeviceGuard guard{stream.device()};
  cudaLaunchConfig_t config{};
  config.gridDim = 1;
  config.blockDim = 1;
  config.stream = stream;
  check(cudaLaunchKernelEx(&config, kernel, arguments...), "launching a spinning kernel");
}

}  // namespace

Gate::Gate() {
  check(cudaHostAlloc(&flags_, sizeof(Flags), cudaHostAllocMapped | cudaHostAllocPortable),
        "cudaHostAlloc");
  flags_->timed_out = 0;
}

Gate::~Gate() {
  open();
  warn_if_failed(cudaFreeHost(flags_), "cudaFreeHost");
}

void Gate::close(StreamRef stream, std::chrono::nanoseconds timeout) {
  flags_->open = 0;
  flags_->timed_out = 0;
  std::atomic_thread_fence(std::memory_order_seq_cst);
  launch_one_thread(hold, stream, flags_, static_cast<std::uint64_t>(timeout.count()));
}

void Gate::open() noexcept {
  std::atomic_thread_fence(std::memory_order_seq_cst);
  flags_->open = 1;
}

bool Gate::timed_out() const noexcept { return flags_->timed_out != 0; }

void spin(StreamRef stream, std::chrono::nanoseconds duration) {
  if (duration.count() < 0) throw std::invalid_argument("cannot spin for a negative time");
  launch_one_thread(spin_for, stream, static_cast<std::uint64_t>(duration.count()));
}

}  // namespace allocbench
