#include <thrust/copy.h>
#include <thrust/device_vector.h>
#include <thrust/sort.h>

#include <allocbench/memory/pool.hpp>
#include <allocbench/tensor/thrust.cuh>

#include "family.hpp"

namespace allocbench::suite {
namespace {

using Keys = View<int>;

/// As Thrust's introduction does it: its own allocator, copies and stream.
void sort_with_defaults(Keys to, Keys from) {
  thrust::device_vector<int> keys(from.begin(), from.end());
  thrust::sort(keys.begin(), keys.end());
  thrust::copy(keys.begin(), keys.end(), to.begin());
}

void sort_pooled(Keys to, Keys from, StreamRef stream, AllocatorRef pool) {
  Tensor<int> keys = upload(from, stream, pool);
  thrust::sort(thrust_policy(stream, pool), keys.begin(), keys.end());
  copy(to, keys, stream);
}

/// Uploads random integers from pageable memory, sorts them and downloads them.
Workload sort_workload(Row& row, const Size& size, bool pooled) {
  const StreamRef stream = row.stream();
  const Keys from = random_buffer<int>(row, {count_of(size, sizeof(int))}, MemoryKind::pageable);
  const Keys to = output_buffer<int>(row, from.shape(), MemoryKind::pageable);
  auto& pool = row.make<Pool>(row.device());
  Workload workload{
      [=, &pool] { pooled ? sort_pooled(to, from, stream, pool) : sort_with_defaults(to, from); }};
  workload.bytes = from.bytes();
  workload.gated = false;  // Both block, and one is not on the gate's stream at all.
  workload.poison = [=] { poison(to.as_bytes(), stream); };
  workload.verify = [=, &pool] {
    Tensor<int> expected = empty<int>(from.shape(), stream, pool);
    fill_pattern(expected.view().as_bytes(), {}, stream);
    thrust::sort(thrust_policy(stream, pool), expected.begin(), expected.end());
    verify_equal(to.as_bytes(), expected.view().as_bytes(), stream);
  };
  return workload;
}

}  // namespace

void register_overlap_sort(const Family& family) {
  for (const Size& size : family.sizes("128MB")) {
    for (const bool pooled : {false, true}) {
      family.add("sort", pooled ? "allocbench" : "thrust_default", size.name(),
                 [=](Row& row) { return sort_workload(row, size, pooled); });
    }
  }
}

}  // namespace allocbench::suite
