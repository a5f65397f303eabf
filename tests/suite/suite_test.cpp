#include <algorithm>
#include <map>
#include <set>
#include <string>

#include <gmock/gmock.h>

#include <allocbench/memory/host.hpp>
#include <allocbench/suite/family.hpp>

namespace {

namespace ab = allocbench;
using ab::MemoryKind;
using testing::ElementsAre;
using testing::HasSubstr;
using testing::Pair;
using testing::ThrowsMessage;

void no_rows(const ab::Family& /*family*/) {}
ab::Pageable pageable(ab::Device /*device*/) { return {}; }

auto is_refused(const char* cause) {
  return ThrowsMessage<std::invalid_argument>(HasSubstr(cause));
}

TEST(Suite, RefusesAFamilyThatItCouldNotNameOrList) {
  ab::Suite suite;
  suite.add_family("mine", std::string(70, 'x'), no_rows);
  EXPECT_THAT([&] { suite.add_family("a/b", "", no_rows); }, is_refused("row's name"));
  EXPECT_THAT([&] { suite.add_family("", "", no_rows); }, is_refused("row's name"));
  EXPECT_THAT([&] { suite.add_family("a", std::string(71, 'x'), no_rows); }, is_refused("70"));
  EXPECT_THAT([&] { suite.add_family("a", "two\nlines", no_rows); }, is_refused("one line"));
  EXPECT_THAT([&] { suite.add_family("a", "", {}); }, is_refused("needs a function"));
  EXPECT_THAT([&] { suite.register_families({{"a"}}); }, is_refused("replay timer mine"));
}

TEST(Suite, LetsAProgramKeepItsOwnFamilyNamedLayout) {
  ab::Suite suite;
  const std::size_t built_in = suite.families().size();
  suite.add_family("layout", "mine", no_rows);
  EXPECT_EQ(suite.families().size(), built_in);
  EXPECT_EQ(suite.families().back().summary, "mine");
}

TEST(Suite, GivesAFamilyItsSizesAndEveryStrategy) {
  ab::Suite suite;
  int calls = 0;
  suite.add_family("unselected", "", [&](const ab::Family&) { calls += 100; });
  suite.add_family("mine", "", [&](const ab::Family& family) {
    ++calls;
    ASSERT_EQ(family.sizes("1,2,3").size(), 1U);
    EXPECT_EQ(family.sizes("1,2,3").front().name(), "8KiB");
    EXPECT_EQ(family.allocators().front().name, "cuda_malloc");
    EXPECT_EQ(family.allocators(false).back().name, "added_later");
    EXPECT_EQ(family.routes().front().name, "memcpy");
  });
  suite.add_allocator("added_later", pageable);
  suite.register_families({{"mine"}, "", "8192"});
  EXPECT_EQ(calls, 1);
}

TEST(Suite, AnEntryTakesThePlaceOfAnEarlierOneOfItsName) {
  ab::Suite suite;
  suite.add_allocator("mine", pageable).presized = true;
  for (const char* name : {"mine", "pool"}) {
    const ab::AllocatorEntry& added = suite.add_allocator(name, pageable);
    EXPECT_EQ(added.kind, MemoryKind::pageable);
    EXPECT_FALSE(added.presized);
    EXPECT_EQ(std::count_if(suite.allocators().begin(), suite.allocators().end(),
                            [&](const ab::AllocatorEntry& entry) { return entry.name == name; }),
              1);
  }
}

TEST(Suite, SoDoARouteAndAFamily) {
  ab::Suite suite;
  const std::size_t routes = suite.routes().size();
  const std::size_t families = suite.families().size();
  const auto copy = [](ab::Bytes, ab::ConstBytes, ab::StreamRef) {};
  EXPECT_TRUE(suite.add_copy_route("kernel", copy).applies(MemoryKind::device, MemoryKind::device));
  EXPECT_EQ(suite.add_family("copy", "mine", no_rows).summary, "mine");
  EXPECT_EQ(suite.routes().size(), routes);
  EXPECT_EQ(suite.families().size(), families);
}

TEST(Suite, CapturesOnlyWhatAGraphWouldRepeatInFull) {
  ab::Suite suite;
  suite.add_allocator("mine", pageable);
  suite.add_copy_route("mine", [](ab::Bytes, ab::ConstBytes, ab::StreamRef) {});
  std::set<std::string> captured;
  for (const ab::AllocatorEntry& entry : suite.allocators()) {
    if (entry.capturable) captured.insert(entry.name);
  }
  EXPECT_THAT(captured, ElementsAre("arena", "pool", "pool_compact", "pool_raw"));

  captured.clear();
  const auto kinds = {MemoryKind::pageable, MemoryKind::pinned, MemoryKind::shared,
                      MemoryKind::device};
  for (const ab::RouteEntry& route : suite.routes()) {
    for (const MemoryKind from : kinds) {
      for (const MemoryKind to : kinds) {
        if (route.capture(to, from) != ab::Capture::never)
          captured.insert(route.name + " " + ab::name(from) + ">" + ab::name(to));
      }
    }
  }
  EXPECT_THAT(captured,
              ElementsAre("kernel device>pinned", "kernel pinned>device", "memcpy device>device",
                          "memcpy device>pinned", "memcpy pinned>device",
                          "registered device>pageable", "registered device>shared",
                          "registered pageable>device", "registered shared>device"));
}

/// Why each strategy is left out on a GPU that lacks one attribute.
std::map<std::string, std::string> left_out_without(cudaDeviceAttr lacking) {
  std::map<std::string, std::string> reasons;
  const auto try_each = [&](const auto& entries) {
    for (const auto& entry : entries) {
      try {
        if (entry.feature)
          ab::require_feature(*entry.feature,
                              [&](cudaDeviceAttr which) { return which == lacking ? 0 : 1; });
      } catch (const ab::CannotRun& reason) {
        reasons[entry.name] = reason.what();
      }
    }
  };
  const ab::Suite suite;
  try_each(suite.allocators());
  try_each(suite.routes());
  return reasons;
}

TEST(Suite, LeavesOutWhatAGpuLacksWithTheReason) {
  const auto pools = HasSubstr("no memory pools");
  EXPECT_THAT(left_out_without(cudaDevAttrMemoryPoolsSupported),
              ElementsAre(Pair("malloc_async", pools), Pair("malloc_async_default", pools)));
  const auto pinning = HasSubstr("no host registration");
  EXPECT_THAT(left_out_without(cudaDevAttrHostRegisterSupported),
              ElementsAre(Pair("huge_registered", pinning), Pair("register_each", pinning),
                          Pair("registered", pinning)));
  EXPECT_THAT(left_out_without(cudaDevAttrEccEnabled), testing::IsEmpty());
}

}  // namespace
