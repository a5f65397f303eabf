#include <random>
#include <string>

#include <allocbench/system/stream_cast.hpp>
#include <allocbench/system/stream_copy.hpp>

#include "support.hpp"

namespace {

namespace ab = allocbench;
using namespace support;

template <class Copy>
void expect_any_size_and_alignment(Copy copy) {
  std::mt19937_64 random{3};
  for (std::uint64_t round = 0; round < 200; ++round) {
    const std::size_t bytes = random() % (round % 2 == 0 ? 70 * kib : 200);
    const std::size_t head = random() % 100;
    const std::size_t offset = random() % 100;
    std::string from(offset + bytes, '\0');
    write_pattern(from.data() + offset, bytes, round);
    std::string to(head + bytes + 1, '#');
    copy(reinterpret_cast<std::byte*>(to.data() + head),
         reinterpret_cast<std::byte*>(from.data() + offset), bytes);
    ab::detail::finish_stream_copies();
    ASSERT_TRUE(to == std::string(head, '#') + from.substr(offset) + "#") << round;
  }
}

#if defined(__x86_64__)
TEST(StreamCopy, TakesAnySizeAndAlignmentInEitherOrderOfPages) {
  if (!__builtin_cpu_supports("avx2")) GTEST_SKIP() << "No AVX2";
  for (const bool interleave : {false, true}) {
    expect_any_size_and_alignment([=](std::byte* to, const std::byte* from, std::size_t bytes) {
      ab::detail::stream_copy_avx2(to, from, bytes, interleave);
    });
  }
}
#endif

TEST(DemotingCopy, TakesAnySizeAndAlignment) {
  expect_any_size_and_alignment([](std::byte* to, const std::byte* from, std::size_t bytes) {
    ab::detail::copy_with(ab::detail::Stores::demoting, to, from, bytes);
  });
}

}  // namespace
