#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <stdexcept>
#include <string>
#include <utility>
#include <vector>

#include <benchmark/benchmark.h>

#include <allocbench/bench/options.hpp>
#include <allocbench/timing/workload.hpp>

namespace allocbench {

/// Throw it where this machine lacks what a row needs. The row is left out, not failed.
class CannotRun : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

/// What one row owns. It lasts through the row's calibration rounds and repetitions, and is
/// released, newest object first, when another row starts.
class Row {
 public:
  Row() = default;
  explicit Row(std::vector<std::int64_t> arguments) : arguments_(std::move(arguments)) {}
  ~Row();
  Row(const Row&) = delete;
  Row& operator=(const Row&) = delete;

  /// The stream that the timer watches, on the GPU that --device names. A row that never asks for
  /// it is timed by the host's clock alone. Throws CannotRun where there is no GPU.
  const Stream& stream();
  Device device() { return stream().device(); }
  /// Has the timer watch a stream of yours instead. It must last as long as the row.
  void adopt(StreamRef stream);
  /// The stream that the timer watches, if the row has asked for one or adopted one.
  std::optional<StreamRef> stream_in_use() const;

  /// An argument from `Arg`, `Args` or `Range`, as `benchmark::State::range` gives it. Throws
  /// std::out_of_range if there is none.
  std::int64_t range(std::size_t position = 0) const;

  /// Constructs an object that the row owns.
  template <class T, class... Arguments>
  T& make(Arguments&&... arguments) {
    auto object = std::make_shared<T>(std::forward<Arguments>(arguments)...);
    owned_.push_back(object);
    return *object;
  }

  /// Hands an object to the row.
  template <class T>
  T& keep(T object) {
    return make<T>(std::move(object));
  }

 private:
  std::vector<std::int64_t> arguments_;
  std::optional<Stream> stream_;
  std::optional<StreamRef> adopted_;
  std::vector<std::shared_ptr<void>> owned_;
};

/// Google Benchmark's class for a registration, which has had two names.
using Registered = std::remove_pointer_t<decltype(benchmark::RegisterBenchmark(
    "", static_cast<void (*)(benchmark::State&)>(nullptr)))>;

/// Registers one row, or one for each argument list that you add to the result. `prepare` runs
/// once, when a row starts, and returns what to time. Registering makes no CUDA call.
Registered* register_row(const std::string& name, std::function<Workload(Row&)> prepare);

}  // namespace allocbench
