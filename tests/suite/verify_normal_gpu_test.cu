// Only the last test needs a GPU: the others have `normal` fill host memory.

#include <cmath>
#include <string>

#include <cuda_bf16.h>
#include <cuda_fp16.h>
#include <gmock/gmock.h>

#include <allocbench/suite/verify_normal.hpp>
#include <allocbench/tensor/normal.cuh>

#include "support.hpp"

namespace {

namespace ab = allocbench;
using testing::HasSubstr;
using testing::ThrowsMessage;

constexpr std::uint64_t normal_seed = 7;
constexpr std::size_t counts[] = {1, 2, 3, 255, 4096, 4097, 100001};
constexpr auto on_host = ab::MemoryKind::pageable;

template <class Test>
void for_each_dtype(const Test& test) {
  test(__half{}, ab::ElementType::float16);
  test(__nv_bfloat16{}, ab::ElementType::bfloat16);
  test(float{}, ab::ElementType::float32);
  test(double{}, ab::ElementType::float64);
}

/// The complaint, or nothing.
template <class T>
std::string fault_in(const ab::Tensor<T>& tensor, ab::ElementType dtype,
                     std::uint64_t expected = normal_seed) {
  try {
    ab::verify_normal(tensor.view().as_bytes(), dtype, expected, tensor.stream());
    return "";
  } catch (const ab::Mismatch& mismatch) {
    return mismatch.what();
  }
}

TEST(VerifyNormal, AcceptsNormalInEveryTypeAndSize) {
  for_each_dtype([](auto element, ab::ElementType dtype) {
    for (std::uint64_t other = 0; other < 20; ++other) {
      for (const std::size_t count : counts) {
        EXPECT_EQ(fault_in(ab::normal<decltype(element)>({count}, other, on_host), dtype, other),
                  "")
            << ab::name(dtype);
      }
    }
  });
}

TEST(VerifyNormal, RefusesAnotherSeedOrAWrongElementAtEitherEnd) {
  for_each_dtype([](auto element, ab::ElementType dtype) {
    using T = decltype(element);
    for (const std::size_t count : counts) {
      SCOPED_TRACE(std::string{ab::name(dtype)} + " " + std::to_string(count));
      EXPECT_NE(fault_in(ab::normal<T>({count}, normal_seed + 1, on_host), dtype), "");
      for (const std::size_t at : {std::size_t{0}, count - 1}) {
        auto tensor = ab::normal<T>({count}, normal_seed, on_host);
        tensor[at] = static_cast<T>(static_cast<float>(tensor[at]) + 0.1F);
        EXPECT_THAT(fault_in(tensor, dtype),
                    HasSubstr("offset " + std::to_string(at * sizeof(T)) + " "));
        tensor[at] = static_cast<T>(std::nanf(""));
        EXPECT_NE(fault_in(tensor, dtype), "");
      }
    }
  });
}

TEST(VerifyNormal, RefusesAnotherDistributionOrAnUnwrittenPart) {
  for_each_dtype([](auto element, ab::ElementType dtype) {
    using T = decltype(element);
    EXPECT_THAT(fault_in(ab::normal<T>({5000}, {normal_seed, 0.5}, on_host), dtype),
                HasSubstr("mean 0."));
    EXPECT_THAT(fault_in(ab::normal<T>({5000}, {normal_seed, 0, 1.2}, on_host), dtype),
                HasSubstr("variance 1."));
    EXPECT_THAT(fault_in(ab::normal<T>({5000}, {normal_seed, 0, 1.02}, on_host), dtype),
                HasSubstr("offset"));
    auto tensor = ab::normal<T>({100000}, normal_seed, on_host);
    ab::poison(tensor.view().part(50000, 7000).as_bytes(), std::nullopt);
    EXPECT_NE(fault_in(tensor, dtype), "");
  });
}

TEST(VerifyNormal, TakesNoIntegers) {
  EXPECT_THAT([] { fault_in(ab::zeros<int>({4}, on_host), ab::ElementType::int32); },
              ThrowsMessage<std::invalid_argument>(HasSubstr("int32")));
}

using VerifyNormalOnGpu = support::NeedsGpu;

TEST_F(VerifyNormalOnGpu, AgreesWithTheKernel) {
  const ab::Stream stream;
  for_each_dtype([&](auto element, ab::ElementType dtype) {
    for (const std::size_t count : {1, 3, 4096, 4097, 9000001}) {
      auto tensor = ab::normal<decltype(element)>({count}, normal_seed, stream);
      EXPECT_EQ(fault_in(tensor, dtype), "") << ab::name(dtype);
      ab::poison(tensor.view().part(count - 1, 1).as_bytes(), stream);
      EXPECT_NE(fault_in(tensor, dtype), "") << ab::name(dtype) << " " << count;
    }
  });
}

}  // namespace
