#pragma once

#include <cstdlib>
#include <optional>

#include <unistd.h>

#include <allocbench/pool/pinned_pool.hpp>
#include <allocbench/pool/pool.hpp>
#include <allocbench/tensor/tensor.hpp>

#include "support.hpp"

namespace support {

/// Pools with work in flight, and a tensor that is still alive.
struct BusyPools {
  BusyPools() {
    allocbench::zeros<char>({mib}, stream, pool);
    allocbench::zeros<char>({mib}, cudaStreamPerThread, pool);
    allocbench::zeros<char>({mib}, stream, segments);
    allocbench::zeros<char>({kib}, stream, pinned);
  }

  allocbench::Stream stream;
  allocbench::Pool pool;
  allocbench::Pool segments{allocbench::Device::cuda(), {64 * mib, 0, /*map_pages=*/false}};
  allocbench::PinnedPool pinned;
  allocbench::Tensor<char> tensor = allocbench::zeros<char>({mib}, stream, pool);
};

/// Constructed before the runtime starts, and so destroyed after it has shut down.
inline std::optional<BusyPools> older_than_the_runtime;

[[noreturn]] inline void exit_with_static_pools() {
  dup2(STDERR_FILENO, STDOUT_FILENO);  // Keeps the child's banner out of the report.
  older_than_the_runtime.emplace();
  static const BusyPools younger_than_the_runtime;
  std::exit(0);
}

inline void expect_clean_exits(int count) {
  testing::GTEST_FLAG(death_test_style) = "threadsafe";
  for (int i = 0; i < count; ++i) {
    EXPECT_EXIT(exit_with_static_pools(), testing::ExitedWithCode(0),
                testing::Not(testing::HasSubstr("allocbench:")));
  }
}

}  // namespace support
