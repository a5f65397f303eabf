#pragma once

#include <cstddef>
#include <memory>
#include <typeindex>
#include <utility>

#include <benchmark/benchmark.h>

#include <allocbench/bench/row.hpp>

namespace allocbench {

/// A benchmark::Fixture that times GPU work. The body prepares, then calls `measure` once, in
/// place of the usual loop. An exception from SetUp, the body or TearDown fails that row alone.
class CudaFixture : public benchmark::Fixture {
 public:
  /// Makes no CUDA call, and turns manual time on.
  CudaFixture();
  ~CudaFixture() override;
  CudaFixture(const CudaFixture&) = delete;
  CudaFixture& operator=(const CudaFixture&) = delete;

  void Run(benchmark::State& state) final;

 protected:
  /// The row's stream. Its GPU is current while the row runs.
  const Stream& stream();
  Device device() { return stream().device(); }

  /// Warms up, samples, verifies, and sets the row's time, counters and label.
  void measure(benchmark::State& state, Workload workload);
  /// The same on a stream of yours, the default one included.
  void measure(benchmark::State& state, StreamRef stream, Workload workload);
  void measure(benchmark::State& state, cudaStream_t stream, Workload workload) {
    measure(state, StreamRef{stream}, std::move(workload));
  }

  /// The body runs about six times a row. This calls `make` in the first, and returns that same
  /// object in the others, so costly buffers are made once. Call it in the same order each time.
  template <class Make>
  auto& keep(Make make) {
    using T = decltype(make());
    std::shared_ptr<void>& object = next_kept(typeid(T));
    if (object == nullptr) object = std::shared_ptr<T>(new T(make()));
    return *static_cast<T*>(object.get());
  }

 private:
  std::shared_ptr<void>& next_kept(std::type_index type);

  struct Rows;
  Rows& rows();
  std::unique_ptr<Rows> rows_;
};

}  // namespace allocbench
