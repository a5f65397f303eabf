// Times a kernel of your own, under Google Benchmark's own main.

#include <allocbench/bench/fixture.hpp>
#include <allocbench/tensor/tensor.hpp>

namespace ab = allocbench;
using allocbench::CudaFixture;

__global__ void scale(float* x, std::size_t count, float factor) {
  const std::size_t i = (std::size_t{blockIdx.x} * blockDim.x) + threadIdx.x;
  if (i < count) x[i] *= factor;
}

BENCHMARK_DEFINE_F(CudaFixture, scale)(benchmark::State& state) {
  auto x = ab::zeros<float>({state.range(0)}, stream());
  const auto blocks = static_cast<unsigned>((x.size() + 255) / 256);
  measure(state, [&] { scale<<<blocks, 256, 0, stream()>>>(x.data(), x.size(), 2.0F); });
}
BENCHMARK_REGISTER_F(CudaFixture, scale)->Range(1 << 10, 1 << 26)->UseManualTime();

BENCHMARK_MAIN();
