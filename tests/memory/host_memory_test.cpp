#include <algorithm>
#include <string>
#include <vector>

#include <allocbench/tensor/tensor.hpp>

#include "fake_cuda/fake_test.hpp"

namespace {

namespace ab = allocbench;
using namespace support;

TEST(Pageable, LargeBlocksAreFreshPagesWhateverTheHeapHolds) {
  // Small blocks, all freed but the last, leave a large hole of touched pages in the heap.
  std::vector<std::string> small(2000, std::string(50 * kib, 'x'));
  small.erase(small.begin(), small.end() - 1);
  const auto large = ab::empty<char>({64 * mib}, ab::MemoryKind::pageable);
  EXPECT_EQ(std::count(large.begin(), large.end(), 'x'), 0);
}

}  // namespace
