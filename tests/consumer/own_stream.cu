// Times a plain benchmark function on a stream that it already had, and a row with arguments.

#include <allocbench/bench/measure.hpp>
#include <allocbench/bench/row.hpp>
#include <allocbench/tensor/tensor.hpp>

namespace ab = allocbench;

namespace {

__global__ void scale(float* x, std::size_t count, float factor) {
  const std::size_t i = (std::size_t{blockIdx.x} * blockDim.x) + threadIdx.x;
  if (i < count) x[i] *= factor;
}

void launch_scale(ab::Tensor<float>& x, cudaStream_t stream) {
  const auto blocks = static_cast<unsigned>((x.size() + 255) / 256);
  scale<<<blocks, 256, 0, stream>>>(x.data(), x.size(), 2.0F);
}

void plain_scale(benchmark::State& state) {
  if (ab::Device::count() == 0) return state.SkipWithError("no usable GPU");
  const ab::Stream stream;
  auto x = ab::zeros<float>({state.range(0)}, stream);
  ab::measure(state, stream, [&] { launch_scale(x, stream); });
}
BENCHMARK(plain_scale)->Range(1 << 10, 1 << 20)->UseManualTime();

ab::Workload scale_two(ab::Row& row) {
  const ab::Stream& side = row.make<ab::Stream>(row.device());
  auto& x = row.keep(ab::zeros<float>({row.range(0)}, row.stream()));
  auto& y = row.keep(ab::zeros<float>({row.range(0)}, side));
  ab::Workload workload{[&] {
                          launch_scale(x, row.stream());
                          launch_scale(y, side);
                        },
                        ab::Clock::graph};
  workload.other_streams = {side};
  workload.bytes = x.bytes() + y.bytes();
  return workload;
}
// NOLINTNEXTLINE(bugprone-throwing-static-initialization): as BENCHMARK itself does.
const auto* const registered = ab::register_row("scale_two", scale_two)->Arg(1 << 20);

}  // namespace
