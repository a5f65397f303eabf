// A transfer's plan, threads and order. Loops on the host stand in for its kernels.

#include <cmath>
#include <complex>
#include <future>

#include <cuda_bf16.h>
#include <cuda_fp16.h>

#include <allocbench/layout/detail/indexing.hpp>
#include <allocbench/layout/transfer.hpp>
#include <allocbench/tensor/registration.hpp>
#include <allocbench/testing/scoped_capture.hpp>

#include "fake_cuda/fake_test.hpp"
#include "random_layouts.hpp"
#include "transfer/buffers.hpp"

namespace transfer_test {

namespace ab = allocbench;
using namespace support;
using ab::ElementType;
using ab::MemoryKind;
using ab::detail::CopyJob;
using ab::detail::Stores;
using testing::HasSubstr;

/// For integers with no sign, or of one type.
void copy_by_loop(const CopyJob& job, ElementType /*to*/, ElementType /*from*/,
                  ab::StreamRef stream) {
  ab::detail::Offsets low;
  ab::detail::Offsets high{job.to_width, job.from_width};
  for (const ab::detail::CopyAxis& axis : job) {
    high.to += (axis.extent - 1) * axis.to;
    (axis.from < 0 ? low : high).from += (axis.extent - 1) * axis.from;
  }
  std::vector<std::byte> to(high.to);
  std::vector<std::byte> from(high.from - low.from);
  plain_copy(to.data(), job.to, to.size(), stream);
  plain_copy(from.data(), job.from + low.from, from.size(), stream);
  for (std::int64_t i = 0; i < job.elements(); ++i) {
    ab::detail::Offsets at{0, -low.from};
    std::int64_t rest = i;
    for (const ab::detail::CopyAxis& axis : job) {
      at = {at.to + (rest % axis.extent * axis.to), at.from + (rest % axis.extent * axis.from)};
      rest /= axis.extent;
    }
    std::uint64_t value = 0;
    std::memcpy(&value, &from[at.from], job.from_width);
    std::memcpy(&to[at.to], &value, job.to_width);
  }
  plain_copy(job.to, to.data(), to.size(), stream);
}

void copy_stretches_by_loop(const ab::detail::Stretch* on_device, std::size_t count,
                            std::byte* packed, bool up, ab::StreamRef stream) {
  std::vector<ab::detail::Stretch> stretches(count);
  plain_copy(stretches.data(), on_device, count * sizeof *on_device, stream);
  for (const ab::detail::Stretch& stretch : stretches) {
    std::byte* other = packed != nullptr ? packed + stretch.offset : stretch.host;
    ab::detail::queue_copy(up ? stretch.device : other, up ? other : stretch.device, stretch.bytes,
                           stream);
  }
}

}  // namespace transfer_test

const allocbench::detail::TransferKernels allocbench::detail::any_transfer_kernels{
    transfer_test::copy_by_loop, transfer_test::copy_stretches_by_loop};

namespace transfer_test {

template <class T>
ab::View<T> host_view(std::vector<T>& values, const ab::Shape& shape) {
  return {values.data(), shape, MemoryKind::pageable};
}

template <class T>
ab::Tensor<T> on_gpu(std::vector<T> values, ab::StreamRef stream) {
  return ab::upload(host_view(values, ab::Shape{values.size()}), stream);
}

template <class T>
std::vector<T> on_host(const ab::Tensor<T>& tensor, ab::StreamRef stream) {
  const auto host = ab::download(tensor, stream);
  return {host.begin(), host.end()};
}

void run(const ab::Transfer& transfer, ab::StreamRef stream) {
  transfer.run(stream, ab::plain_allocator(MemoryKind::device));
}

template <class To, class From>
void expect_pieces_arrive(unsigned seed, bool up) {
  const ab::Stream stream;
  std::mt19937 random{seed};
  for (int round = 0; round < 10; ++round) {
    // Scratch memory so small that pieces are split, and share several segments.
    ab::detail::TransferPlan plan{8 * kib};
    std::vector<RandomCopy<To, From>> copies;
    std::vector<ab::Tensor<To>> targets;
    std::vector<ab::Tensor<From>> sources;
    copies.reserve(16);
    for (int i = 0; i < 16; ++i) {
      auto& copy = copies.emplace_back(random, random_shape(random, random() % (2 << i % 15)));
      auto to = copy.to.over(up ? targets.emplace_back(on_gpu(copy.before, stream)).data()
                                : copy.before.data());
      auto from = copy.from.over(up ? copy.source.data()
                                    : sources.emplace_back(on_gpu(copy.source, stream)).data());
      (up ? from.kind : to.kind) = MemoryKind::pageable;
      plan.add(to, ab::element_type_of<To>(), from, ab::element_type_of<From>());
    }
    ASSERT_LE(plan.scratch_bytes() - plan.table_bytes(), 8 * kib);
    auto scratch = ab::empty<std::byte>({plan.scratch_bytes()}, stream);
    ab::detail::TransferRun::run(plan, ab::detail::any_transfer_kernels, scratch.view(), stream);
    for (std::size_t i = 0; i < copies.size(); ++i) {
      ASSERT_TRUE((up ? on_host(targets[i], stream) : copies[i].before) == copies[i].after)
          << "seed " << seed << ", round " << round << ", piece " << i;
    }
  }
}

TEST(Transfer, AnyLayoutsGoUpAndDownAndNothingElseIsWritten) {
  for (const bool up : {true, false}) {
    expect_pieces_arrive<std::uint8_t, std::uint8_t>(1, up);
    expect_pieces_arrive<std::int32_t, std::int64_t>(2, up);
    expect_pieces_arrive<std::uint64_t, std::uint16_t>(3, up);
  }
}

TEST(Transfer, ManySmallPiecesTakeFewCallsEitherWay) {
  const ab::Stream stream;
  const Buffer host = support::patterned(3 * mib, 1);
  auto device = ab::zeros<char>(host.shape(), stream);
  auto back = ab::zeros<char>(host.shape(), MemoryKind::pageable);
  ab::detail::TransferPlan up;
  ab::Transfer down;
  for (std::size_t at = 0, i = 0; at < host.size(); ++i) {
    const std::size_t bytes = std::min(i == 99 ? mib : 1 + (i * i % 20000), host.size() - at);
    up.add(ab::strided(device.view().part(at, bytes)), ElementType::uint8,
           ab::strided(host.view().part(at, bytes)), ElementType::uint8);
    down.add(back.view().part(at, bytes), device.view().part(at, bytes));
    at += bytes;
  }
  EXPECT_EQ(up.packed().size(), 1U);
  auto scratch = ab::empty<std::byte>({up.scratch_bytes()}, stream);
  ab::detail::TransferRun::run(up, ab::detail::any_transfer_kernels, scratch.view(), stream);
  run(down, stream);
  EXPECT_TRUE(has_pattern(back.data(), back.size(), 1));
}

TEST(Transfer, GathersAndStacksRowsOfAnyLength) {
  const ab::Stream stream;
  std::mt19937 random{4};
  for (const std::size_t width : {1, 3, 16, 37, 128, 1025, 5000}) {
    constexpr std::int64_t rows = 50;
    std::vector<std::int64_t> values(rows * (width + 1));
    std::iota(values.begin(), values.end(), 0);
    const auto table = ab::slice_axis(host_view(values, {rows, width + 1}), 1, {1, width});
    std::vector<std::int64_t> index(1 + (100000 / width));
    std::vector<ab::Transfer::From> sources;
    std::vector<std::int32_t> expected;
    for (std::int64_t& place : index) {
      place = static_cast<std::int64_t>(random() % (2 * rows)) - rows;
      const std::int64_t* row = table.data + ((place + rows) % rows * (width + 1));
      sources.emplace_back(ab::View<const std::int64_t>{row, {width}, MemoryKind::pageable});
      expected.insert(expected.end(), row, row + width);
    }
    auto gathered = ab::zeros<std::int32_t>({index.size(), width}, stream);
    auto turned = ab::zeros<std::int32_t>({width, index.size()}, stream);
    ab::Transfer transfer;
    transfer.add_gather(gathered, table, host_view(index, ab::Shape{index.size()}));
    transfer.add_stack(ab::permute(turned, {1, 0}), sources);
    run(transfer, stream);
    EXPECT_TRUE(on_host(gathered, stream) == expected) << width;
    const std::vector<std::int32_t> columns = on_host(turned, stream);
    for (std::size_t i = 0; i < expected.size(); ++i)
      ASSERT_EQ(columns[(i % width * index.size()) + (i / width)], expected[i]) << width;
  }
}

TEST(Transfer, ADownloadWidensOnTheHost) {
  const ab::Stream stream;
  std::vector<__nv_bfloat16> values(70001);
  for (std::size_t i = 0; i < values.size(); ++i) values[i] = static_cast<float>(i % 200);
  const auto device = on_gpu(values, stream);
  std::vector<float> wide(3 * values.size(), -1);
  const auto all = host_view(wide, ab::Shape{wide.size()});
  ab::Transfer transfer;
  transfer.add(all.part(0, values.size()), device);
  transfer.add(ab::slice_axis(all, 0, {values.size(), values.size(), 2}), device);
  EXPECT_EQ(transfer.scratch_bytes(), 0U);
  run(transfer, stream);
  for (std::size_t i = 0; i < values.size(); ++i) {
    ASSERT_EQ(wide[i], i % 200);
    ASSERT_EQ(wide[values.size() + (2 * i)], i % 200);
    ASSERT_EQ(wide[values.size() + (2 * i) + 1], -1);
  }
}

/// Uploads `host` in so many pieces, after queueing a download into `pinned`, which is part of it.
void expect_fresh_upload(ab::View<char> host, ab::View<char> pinned, std::size_t pieces) {
  SCOPED_TRACE(testing::Message() << pieces << " pieces of " << name(host.kind()));
  const ab::Stream stream;
  auto device = ab::zeros<char>(host.shape(), stream);
  ab::Transfer transfer;
  for (std::size_t at = 0, bytes = host.size() / pieces; at < host.size(); at += bytes)
    transfer.add(device.view().part(at, bytes), host.part(at, bytes));
  auto scratch = ab::empty<std::byte>({transfer.scratch_bytes()}, stream);
  for (const std::uint64_t seed : {1, 2}) {
    const Buffer fresh = ab::upload(support::patterned(pinned.size(), seed), stream);
    const fake_cuda::Hold hold{stream};
    ab::copy(pinned, fresh, stream);
    transfer.run(stream, scratch.view());
    fake_cuda::write_on_host(pinned.data(), pinned.size());  // It is done with.
    EXPECT_TRUE(has_pattern(contents(device, stream).data() + (pinned.data() - host.data()),
                            pinned.size(), seed));
  }
}

TEST(Transfer, ReadsPinnedMemoryInStreamOrderWhateverItsViewsSay) {
  auto pinned = ab::zeros<char>({256 * kib}, MemoryKind::pinned);
  auto shared = ab::zeros<char>(pinned.shape(), MemoryKind::shared);
  const ab::View<char> middle = shared.view().part(64 * kib, 64 * kib);
  for (const std::size_t pieces : {1, 4, 64}) {
    expect_fresh_upload(pinned.view(), pinned.view(), pieces);
    expect_fresh_upload({pinned.data(), pinned.shape(), MemoryKind::pageable}, pinned.view(),
                        pieces);
    expect_fresh_upload(shared.view(), ab::Registration<char>{middle}.view(), pieces);
  }
  ASSERT_EQ(cudaHostRegister(middle.data(), middle.size(), 0), cudaSuccess);
  expect_fresh_upload(shared.view(), {middle.data(), middle.shape(), MemoryKind::pinned}, 64);
  ASSERT_EQ(cudaHostUnregister(middle.data()), cudaSuccess);
}

TEST(Transfer, AnUploadOfUnpinnedPiecesDoesNotWaitForItsStream) {
  const ab::Stream stream;
  const Buffer host = support::patterned(64 * kib, 3);
  auto device = ab::zeros<char>(host.shape(), stream);
  ab::detail::TransferPlan plan;
  for (std::size_t at = 0; at < host.size(); at += kib)
    plan.add_bytes(device.view().as_bytes().part(at, kib), host.view().as_bytes().part(at, kib));
  auto room = ab::empty<std::byte>({plan.scratch_bytes()}, stream);
  const fake_cuda::Hold hold{stream};
  ab::detail::TransferRun::run(plan, {nullptr, [](auto...) {}}, room.view(), stream);
  EXPECT_FALSE(hold.blocked_host());
}

TEST(Transfer, AGatherReadsItsTableAndIndexInStreamOrder) {
  const ab::Stream stream;
  auto index = ab::zeros<std::int64_t>({2}, MemoryKind::pinned);
  auto table = ab::zeros<int>({3, 1}, MemoryKind::shared);
  auto rows = ab::zeros<int>({2, 1}, stream);
  const auto values = on_gpu<int>({7, 8, 9}, stream);
  std::vector<std::int64_t> plain{2, 1};
  const auto good = on_gpu(plain, stream);
  const auto bad = on_gpu<std::int64_t>({0, 3}, stream);
  {
    const ab::Registration<int> pinned{table.view().part(0, 3)};
    ab::Transfer transfer;
    transfer.add_gather(rows, table, host_view(plain, {2}));
    const fake_cuda::Hold hold{stream};
    ab::copy(pinned.view(), values);
    transfer.run(stream, ab::Bytes{});
    EXPECT_EQ(on_host(rows, stream), (std::vector{9, 8}));
  }
  ab::Transfer transfer;
  transfer.add_gather(rows, table, index.view());
  const fake_cuda::Hold hold{stream};
  ab::copy(index, good);
  transfer.run(stream, ab::Bytes{});
  EXPECT_EQ(on_host(rows, stream), (std::vector{9, 8}));
  ab::copy(index, bad);
  EXPECT_THROW(run(transfer, stream), std::out_of_range);
}

TEST(Transfer, IsOrderedWithItsTensorsOwnStreams) {
  const ab::Stream own;
  const ab::Stream stream;
  const Buffer fresh = ab::upload(support::patterned(kib, 5), own);
  auto pinned = ab::zeros<char>({kib}, own, MemoryKind::pinned);
  auto device = ab::zeros<char>({kib}, own);
  ab::Transfer transfer;
  transfer.add(device, pinned);
  {
    ab::conformance::ScopedCapture capture{own};
    EXPECT_THROW(run(transfer, stream), ab::CaptureError);
    EXPECT_TRUE(capture.end());
  }
  const fake_cuda::Hold hold{own};
  ab::copy(pinned, fresh);
  run(transfer, stream);
  EXPECT_TRUE(holds_pattern(device, 5, own));
}

TEST(Transfer, ItsScratchMemoryHarmsNoOtherThreadsCapture) {
  const ab::Stream capturing;
  const ab::Stream stream;
  std::vector<int> values{1, 2, 3, 4};
  auto device = ab::zeros<int>({2, 2}, stream);
  ab::Transfer transfer;
  transfer.add(device, ab::permute(host_view(values, {2, 2}), {1, 0}));
  ab::conformance::ScopedCapture capture{capturing};
  std::async(std::launch::async, [&] { run(transfer, stream); }).get();
  EXPECT_TRUE(capture.end());
  EXPECT_EQ(on_host(device, stream), (std::vector{1, 3, 2, 4}));
}

TEST(Transfer, ABadPieceIsRefusedAndAddsNothing) {
  const ab::Stream stream;
  auto device = ab::zeros<int>({2, 4}, stream);
  auto host = ab::zeros<int>({2, 4}, MemoryKind::pageable);
  ab::Transfer transfer;
  for (std::vector<std::int64_t> index :
       {std::vector<std::int64_t>{0, 2}, {-3, 0}, {0, INT64_MIN}, {INT64_MAX, 0}}) {
    EXPECT_THROW(transfer.add_gather(device, host, host_view(index, {2})), std::out_of_range);
  }
  const auto refusal = [&](const ab::Transfer::To& to, const ab::Transfer::From& from) {
    return message_of<std::invalid_argument>([&] { transfer.add(to, from); });
  };
  const auto repeated = [](auto& tensor) {
    return ab::broadcast(ab::slice_axis(tensor, 0, {0, 1}), {2, 4});
  };
  EXPECT_THAT(refusal(device, ab::permute(host, {1, 0})), HasSubstr("shape 4x2 into shape 2x4"));
  EXPECT_THAT(refusal(repeated(device), host), HasSubstr("broadcast"));
  EXPECT_THAT(refusal(repeated(host), device), HasSubstr("broadcast"));
  EXPECT_THAT(refusal(host, host), HasSubstr("only uploads, or only downloads"));
  EXPECT_THAT(refusal(ab::empty<double>({2}, stream),
                      ab::zeros<std::complex<float>>({2}, MemoryKind::pageable)),
              HasSubstr("only numbers"));
  const std::uint64_t calls = fake_cuda::calls("cudaMemcpyAsync");
  run(transfer, stream);
  EXPECT_EQ(fake_cuda::calls("cudaMemcpyAsync"), calls);

  transfer.add(device, repeated(host));
  EXPECT_THAT(refusal(host, device), HasSubstr("only uploads, or only downloads"));
  EXPECT_THAT(message_of<std::invalid_argument>([&] { transfer.run(stream, ab::Bytes{}); }),
              HasSubstr("needs 16 bytes of scratch"));
  auto scratch = ab::empty<std::byte>({kib}, stream);
  EXPECT_THAT(
      message_of<std::invalid_argument>([&] { transfer.run(stream, scratch.view().part(4, 64)); }),
      HasSubstr("aligned to 256 bytes"));
}

/// The vector code, the plain code and CUDA's own must agree, but for a NaN's bits in CUDA's.
template <class To, class From, class Reference>
void expect_cast(const std::vector<From>& from, Reference reference) {
  const auto cast = ab::detail::host_cast(ab::element_type_of<To>(), ab::element_type_of<From>(),
                                          /*up=*/sizeof(To) < sizeof(From))
                        .value_or(nullptr);
  ASSERT_NE(cast, nullptr);
  const auto* source = reinterpret_cast<const std::byte*>(from.data());
  std::vector<To> to(from.size());
  cast(reinterpret_cast<std::byte*>(to.data()), source, to.size() * sizeof(To), source,
       Stores::streaming);
  std::vector<To> demoted(from.size());
  cast(reinterpret_cast<std::byte*>(demoted.data()), source, to.size() * sizeof(To), source,
       Stores::demoting);
  ASSERT_EQ(std::memcmp(to.data(), demoted.data(), to.size() * sizeof(To)), 0);
  for (std::size_t i = 0; i < from.size(); ++i) {
    std::array<To, 2> others{To{}, reference(from[i])};
    cast(reinterpret_cast<std::byte*>(others.data()), source + (i * sizeof(From)), sizeof(To),
         source, Stores::streaming);
    const auto bits = [](To value) {
      return ab::detail::read_bits<ab::detail::Bits<sizeof(To)>>(&value);
    };
    ASSERT_EQ(bits(to[i]), bits(others[0])) << i;
    const auto is_nan = [](To value) { return std::isnan(static_cast<float>(value)); };
    ASSERT_TRUE(is_nan(others[1]) ? is_nan(to[i]) : bits(to[i]) == bits(others[1])) << i;
  }
}

TEST(HostCast, RoundsAsCudaDoesAtEveryBoundary) {
  std::vector<float> floats;
  std::vector<double> doubles;
  std::vector<__half> halves;
  std::vector<__nv_bfloat16> brains;
  for (std::uint32_t high = 0; high < 1 << 16; ++high) {
    for (const std::uint32_t low : {0, 1, 0xFFF, 0x1000, 0x3000, 0x7FFF, 0x8000, 0xEFFF, 0xF000})
      floats.push_back(ab::detail::float_with((high << 16) | low));
    doubles.push_back(floats[floats.size() - 1 - (high % 9)] * (1 + (high % 5 * 0x1p-25)));
    halves.emplace_back(__half_raw{static_cast<std::uint16_t>(high)});
    brains.emplace_back(__nv_bfloat16_raw{static_cast<std::uint16_t>(high)});
  }
  expect_cast<__half>(floats, __float2half_rn);
  expect_cast<__nv_bfloat16>(floats, __float2bfloat16_rn);
  expect_cast<float>(doubles, [](double value) { return static_cast<float>(value); });
  expect_cast<__half>(doubles, [](double x) { return __float2half_rn(static_cast<float>(x)); });
  expect_cast<__nv_bfloat16>(doubles,
                             [](double x) { return __float2bfloat16_rn(static_cast<float>(x)); });
  expect_cast<float>(halves, __half2float);
  expect_cast<float>(brains, __bfloat162float);
}

}  // namespace transfer_test
