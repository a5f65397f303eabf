#pragma once

#include <chrono>
#include <functional>
#include <map>
#include <string>

#include <allocbench/bench/row.hpp>
#include <allocbench/tensor/copy.hpp>
#include <allocbench/timing/gate.hpp>

namespace trials {

using Operation = std::function<void()>;
using Prepare = std::function<Operation(allocbench::Row&)>;

/// Single kernels, memsets and copies, which both the graph clock and CUPTI can time.
inline std::map<std::string, Prepare> known_operations() {
  namespace ab = allocbench;
  const auto kernel = [](int microseconds) -> Prepare {
    return [=](ab::Row& row) {
      const ab::StreamRef stream = row.stream();
      return [=] { ab::spin(stream, std::chrono::microseconds{microseconds}); };
    };
  };
  const auto memset = [](std::size_t bytes) -> Prepare {
    return [=](ab::Row& row) {
      void* to = row.keep(ab::empty<char>({bytes}, row.stream())).data();
      return [=, &row] { ab::check(cudaMemsetAsync(to, 1, bytes, row.stream()), "memset"); };
    };
  };
  const Prepare copy = [](ab::Row& row) {
    auto& to = row.keep(ab::empty<char>({4 << 20}, row.stream()));
    auto& from = row.keep(ab::zeros<char>(to.shape(), row.stream()));
    return [&] { ab::copy(to, from, row.stream()); };
  };
  return {{"kernel_5us", kernel(5)},
          {"kernel_100us", kernel(100)},
          {"memset_4KiB", memset(4 << 10)},
          {"memset_16MiB", memset(16 << 20)},
          {"copy_4MiB", copy}};
}

}  // namespace trials
