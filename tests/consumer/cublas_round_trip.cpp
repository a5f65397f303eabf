// A whole matrix product on a stream: allocate, upload, multiply with cuBLAS, download and free.
// The rows differ only in where the device memory comes from.

#include <algorithm>
#include <cmath>
#include <memory>
#include <random>
#include <vector>

#include <cublas_v2.h>

#include <allocbench/allocbench.hpp>
#include <allocbench/bench/fixture.hpp>
#include <allocbench/bench/verify.hpp>

namespace ab = allocbench;

namespace {

using HostMatrix = ab::Tensor<float>;

void check(cublasStatus_t status, const std::string& call) {
  if (status != CUBLAS_STATUS_SUCCESS)
    throw std::runtime_error(call + " failed: " + cublasGetStatusString(status));
}

auto make_handle(cudaStream_t stream) {
  cublasHandle_t raw = nullptr;
  check(cublasCreate(&raw), "cublasCreate");
  std::unique_ptr<cublasContext, decltype(&cublasDestroy)> handle{raw, &cublasDestroy};
  check(cublasSetStream(raw, stream), "cublasSetStream");
  return handle;
}

/// Small whole numbers, so that the product is exact in whatever order it is summed.
HostMatrix random_matrix(int n, unsigned seed) {
  auto matrix = ab::empty<float>({n, n}, ab::MemoryKind::pinned);
  std::mt19937 random{seed};
  std::uniform_int_distribution<int> small{-4, 4};
  std::generate(matrix.begin(), matrix.end(), [&] { return static_cast<float>(small(random)); });
  return matrix;
}

/// The matrix is in column-major order, as cuBLAS has it.
std::vector<double> times(const HostMatrix& matrix, const std::vector<double>& x) {
  std::vector<double> y(x.size());
  for (std::size_t i = 0; i < matrix.size(); ++i) y[i % x.size()] += matrix[i] * x[i / x.size()];
  return y;
}

/// Compares C x with A (B x), which involves every element at a fraction of the product's cost.
void verify_product(const HostMatrix& a, const HostMatrix& b, const HostMatrix& c) {
  std::vector<double> x(c.shape()[0]);
  std::mt19937 random{3};
  for (double& element : x) element = static_cast<double>(1 + (random() % 1000));
  if (times(c, x) != times(a, times(b, x))) throw ab::Mismatch("the product is wrong");
}

class RoundTrip : public ab::CudaFixture {
 protected:
  void measure_with(benchmark::State& state, ab::AllocatorRef allocator) {
    const int n = static_cast<int>(state.range(0));
    const auto& handle = keep([&] { return make_handle(stream()); });
    const auto& a = keep([&] { return random_matrix(n, 1); });
    const auto& b = keep([&] { return random_matrix(n, 2); });
    auto& c = keep([&] { return ab::empty<float>({n, n}, ab::MemoryKind::pinned); });

    ab::Workload trip = [&] {
      const auto gpu_a = ab::upload(a, stream(), allocator);
      const auto gpu_b = ab::upload(b, stream(), allocator);
      auto gpu_c = ab::empty<float>({n, n}, stream(), allocator);
      const float one = 1, zero = 0;
      check(cublasSgemm(handle.get(), CUBLAS_OP_N, CUBLAS_OP_N, n, n, n, &one, gpu_a.data(), n,
                        gpu_b.data(), n, &zero, gpu_c.data(), n),
            "cublasSgemm");
      ab::copy(c, gpu_c, stream());
      stream().synchronize();
    };
    trip.gated = false;  // It waits for its result, so there is no time for the GPU's work alone.
    trip.poison = [&] { std::fill(c.begin(), c.end(), NAN); };
    trip.verify = [&] { verify_product(a, b, c); };
    measure(state, trip);
  }
};

BENCHMARK_DEFINE_F(RoundTrip, plain)(benchmark::State& state) {
  measure_with(state, keep([] { return ab::CudaMalloc{}; }));
}
BENCHMARK_DEFINE_F(RoundTrip, pooled)(benchmark::State& state) {
  measure_with(state, keep([&] { return ab::Pool{device()}; }));
}
BENCHMARK_REGISTER_F(RoundTrip, plain)->RangeMultiplier(4)->Range(256, 4096)->UseManualTime();
BENCHMARK_REGISTER_F(RoundTrip, pooled)->RangeMultiplier(4)->Range(256, 4096)->UseManualTime();

}  // namespace
