// Machines with several GPUs, or none.

#include <allocbench/cuda/peer.hpp>
#include <allocbench/pool/pool.hpp>
#include <allocbench/tensor/copy.hpp>

#include "fake_cuda/fake_test.hpp"

namespace {

namespace ab = allocbench;
using namespace support;
using ab::Device;
using ab::MemoryKind;
using fake_cuda::Machine;
using testing::AllOf;
using testing::HasSubstr;

int current() { return Device::current().index(); }

ab::Tensor<char> patterned(std::size_t bytes, std::uint64_t seed) {
  auto tensor = ab::empty<char>({bytes}, MemoryKind::pageable);
  write_pattern(tensor.data(), bytes, seed);
  return tensor;
}

using Devices = LeaksNothing;

TEST_F(Devices, GuardsNestAndUnwind) {
  set_machine(&Machine::devices, 3);
  const auto nest = [] {
    const ab::DeviceGuard outer{Device::cuda(1)};
    {
      const ab::DeviceGuard inner{Device::cuda(2)};
      const ab::DeviceGuard no_index{Device::cuda()};
      const ab::DeviceGuard cpu{Device::cpu()};
      EXPECT_EQ(current(), 2);
    }
    EXPECT_EQ(current(), 1);
    throw std::runtime_error("unwinding");
  };
  EXPECT_THROW(nest(), std::runtime_error);
  EXPECT_EQ(current(), 0);
}

TEST_F(Devices, ATensorStaysWhereItWasMade) {
  Device::cuda(1).make_current();
  const auto tensor = ab::zeros<int>({8}, Device::parse("cuda"));
  Device::cuda(0).make_current();
  EXPECT_EQ(tensor.device(), Device::cuda(1));
  EXPECT_EQ(device_holding(tensor.data()), 1);
  EXPECT_EQ(ab::read(tensor, 7), 0);
  EXPECT_EQ(current(), 0);
}

TEST_F(Devices, AFailureLeavesTheCurrentDeviceAndNamesTheCall) {
  fake_cuda::fail_once("cudaMemsetAsync", cudaErrorUnknown);
  EXPECT_THAT(message_of<ab::CudaError>([] { ab::zeros<int>({8}, Device::cuda(1)); }),
              AllOf(HasSubstr("cudaMemsetAsync"), HasSubstr("cudaErrorUnknown")));
  EXPECT_THAT(message_of<ab::OutOfMemory>([] { ab::empty<char>({mib, mib}, Device::cuda(1)); }),
              HasSubstr("cuda:1"));
  fake_cuda::fail_once("cudaStreamGetId", cudaErrorUnknown);
  EXPECT_THROW(ab::Stream{Device::cuda(1)}, ab::CudaError);
  EXPECT_EQ(current(), 0);
  EXPECT_EQ(cudaPeekAtLastError(), cudaSuccess);
}

TEST_F(Devices, AnAllocatorAndAStreamMustAgree) {
  ab::Pool pool{Device::cuda(1)};
  EXPECT_THAT(message_of<std::invalid_argument>([&] { ab::empty<int>({1}, ab::Stream{}, pool); }),
              AllOf(HasSubstr("cuda:0"), HasSubstr("cuda:1")));
  EXPECT_EQ(ab::zeros<int>({1}, nullptr, pool).device(), Device::cuda(1));
}

TEST_F(Devices, ATensorMovesBetweenThemWithOrWithoutPeerAccess) {
  for (const bool peers : {false, true}) {
    set_machine(&Machine::peer_access, peers);
    ASSERT_EQ(ab::PeerAccess::possible(Device::cuda(0), Device::cuda(1)), peers);
    std::optional<ab::PeerAccess> access;
    if (peers) access.emplace(Device::cuda(1), Device::cuda(0));
    const ab::Stream first{Device::cuda(0)};
    const ab::Stream second{Device::cuda(1)};
    ab::Pool pool{first.device()};

    auto source = ab::upload(patterned(kib, 1), first, pool);
    const auto moved = ab::clone(source, second);
    source.reset();
    ab::zeros<char>({kib}, first, pool);
    EXPECT_EQ(device_holding(moved.data()), 1);
    const auto back = ab::clone(ab::clone(moved, Device::cuda(0)), Device::cpu());
    EXPECT_TRUE(has_pattern(back.data(), kib, 1));
    EXPECT_EQ(current(), 0);
  }
}

TEST_F(Devices, TheirDefaultStreamsAreOrderedByACopy) {
  const auto source = ab::clone(patterned(kib, 2), Device::cuda(0));
  const auto moved = ab::clone(source, Device::cuda(1));
  EXPECT_TRUE(has_pattern(ab::clone(moved, Device::cpu()).data(), kib, 2));
}

TEST_F(Devices, OneStagerServesThemAll) {
  ab::Stager stager{{2, 16 * kib, 3}};
  for (const int index : {0, 1, 0, 1}) {
    auto tensor = ab::empty<char>({100 * kib}, Device::cuda(index));
    const ab::StreamRef stream{nullptr, tensor.device()};
    auto back = ab::zeros<char>(tensor.shape(), MemoryKind::pageable);
    stager.upload(tensor.data(), patterned(tensor.size(), 3).data(), tensor.size(), stream);
    stager.download(back.data(), tensor.data(), tensor.size(), stream);
    EXPECT_TRUE(has_pattern(back.data(), back.size(), 3));
    EXPECT_EQ(current(), 0);
  }
}

TEST_F(Devices, PeerAccessThatWasOnStaysOn) {
  const ab::PeerAccess outer{Device::cuda(1), Device::cuda(0)};
  {
    const ab::PeerAccess inner{Device::cuda(1), Device::cuda(0)};
  }
  EXPECT_EQ(fake_cuda::resources().peer_links, 1U);
  EXPECT_EQ(cudaPeekAtLastError(), cudaSuccess);
  set_machine(&Machine::peer_access, false);
  EXPECT_THROW(ab::PeerAccess(Device::cuda(0), Device::cuda(1)), ab::CudaError);
}

TEST_F(Devices, WithNoDriverHostTensorsMakeNoCudaCall) {
  set_machine(&Machine::driver, false);
  EXPECT_EQ(Device::count(), 0);
  EXPECT_THAT(message_of<ab::CudaError>([] { ab::Stream{}; }),
              HasSubstr("cudaErrorInsufficientDriver"));
  const std::uint64_t before = fake_cuda::calls();
  const auto shared = ab::clone(patterned(3 * mib, 4), MemoryKind::shared);
  EXPECT_TRUE(has_pattern(shared.data(), shared.size(), 4));
  EXPECT_EQ(fake_cuda::calls(), before);
}

}  // namespace
