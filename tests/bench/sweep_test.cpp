#include <array>
#include <cstdint>
#include <string>
#include <vector>

#include <gmock/gmock.h>

#include <allocbench/bench/sweep.hpp>

#include "bench/compat.hpp"
#include "bench/passes.hpp"

namespace {

namespace ab = allocbench;
using testing::ElementsAre;
using testing::HasSubstr;
using testing::ThrowsMessage;

class Sweeps : public testing::Test {
 protected:
  void TearDown() override {
    benchmark::ClearRegisteredBenchmarks();
    ab::detail::set_list_only(false);
    ab::options().axes.clear();
  }

  static std::vector<std::string> names() {
    std::vector<std::string> all = ab::detail::selected_names("");
    for (std::string& name : all) name.erase(name.rfind("/manual_time"));
    return all;
  }

  static constexpr auto idle = [](ab::Row& /*row*/, auto... /*types*/) { return [] {}; };
};

auto refuses(const char* cause) { return ThrowsMessage<std::invalid_argument>(HasSubstr(cause)); }

template <class First, class Second>
struct Both {};

TEST_F(Sweeps, TypesHaveShortNamesOrThoseGiven) {
  ab::sweep("s")
      .types<std::uint8_t, std::byte, Both<unsigned, ab::Point*>>("t")
      .types("u", ab::TypeList<long>{}, {"offset"})
      .constants<32>("tile")
      .strategy("x", idle);
  EXPECT_THAT(names(), ElementsAre("s/x/t:uint8/u:offset/tile:32", "s/x/t:byte/u:offset/tile:32",
                                   "s/x/t:Both<unsigned_int_Point*>/u:offset/tile:32"));
}

TEST_F(Sweeps, ValuesComeFromListsAndContainers) {
  ab::sweep("s")
      .axis("a", benchmark::CreateRange(8, 64, 8))
      .axis("b", std::array{0.1F})
      .axis("c", {std::size_t{3}})
      .axis("d", std::vector<std::string>{"cuda:0 x"})
      .strategy("x", idle);
  EXPECT_THAT(names(),
              ElementsAre("s/x/a:8/b:0.1/c:3/d:cuda_0_x", "s/x/a:64/b:0.1/c:3/d:cuda_0_x"));
}

TEST_F(Sweeps, LaterCallsChangeTheRowsThatExist) {
  const auto sweep = ab::sweep("s").strategy("x", idle);
  EXPECT_THAT(names(), ElementsAre("s/x"));
  sweep.axis("n", {1, 2, 3}).where([](const ab::Point& point) { return point.get<int>("n") == 2; });
  sweep.strategy("y", idle);
  EXPECT_THAT(names(), ElementsAre("s/x/n:2", "s/y/n:2"));
}

TEST_F(Sweeps, EachSweepTakesTheValuesThatSuitIt) {
  ab::sweep("whole").axis("n", {1}).strategy("x", idle);
  ab::sweep("real").axis("n", {1.0}).strategy("x", idle);
  ab::sweep("compiled").constants<2, 4>("n").strategy("x", idle);
  ab::options().axes["n"] = {"0.5", "4"};
  ab::apply_axis_options();
  EXPECT_THAT(names(), testing::UnorderedElementsAre("whole/x/n:4", "real/x/n:0.5", "real/x/n:4",
                                                     "compiled/x/n:4"));
}

TEST_F(Sweeps, WhatWouldMakeTwoRowsAlikeIsRefused) {
  const auto sweep = ab::sweep("s").axis("n", {1}).strategy("x", idle);
  EXPECT_THAT([&] { sweep.strategy("x", idle); }, refuses("'x' twice"));
  EXPECT_THAT([&] { sweep.axis("n", {2}); }, refuses("taken"));
  EXPECT_THAT([&] { sweep.axis("strategy", {2}); }, refuses("taken"));
  EXPECT_THAT([&] { sweep.axis("a/b", {2}); }, refuses("needs a name without"));
  EXPECT_THAT([&] { sweep.axis("m", std::vector<int>{}); }, refuses("at least one"));
  EXPECT_THAT(([&] { sweep.axis("m", {1, 1.0}); }), refuses("'1' twice"));
  EXPECT_THAT(([&] { sweep.axis("m", {"a b", "a_b"}); }), refuses("'a_b' twice"));
  EXPECT_THAT(([&] { sweep.axis("m", {1, "all"}); }), refuses("both numbers and strings"));
  EXPECT_THAT(([&] { sweep.types<long, long long>("m"); }), refuses("'int64' twice"));
  EXPECT_THAT(([&] { sweep.types<int, long>("m", {"one"}); }), refuses("2 types but 1 name"));
  EXPECT_THAT(names(), ElementsAre("s/x/n:1"));
}

TEST(Point, GivesAValueOnlyAsATypeThatHoldsIt) {
  const ab::Point point{
      {{"big", std::int64_t{1} << 40}, {"minus", std::int64_t{-1}}, {"half", 0.5}, {"word", "w"}}};
  EXPECT_EQ(point.get<std::size_t>("big"), std::size_t{1} << 40);
  EXPECT_EQ(point.get<float>("minus"), -1);
  EXPECT_EQ(point.get("half", 1.0), 0.5);
  EXPECT_EQ(point.get("absent", 7), 7);
  EXPECT_EQ(point.get<std::string>("word"), "w");
  EXPECT_THAT([&] { point.get<int>("big"); }, refuses("get<std::int64_t>"));
  EXPECT_THAT([&] { point.get<std::size_t>("minus"); }, refuses("'-1'"));
  EXPECT_THAT([&] { point.get<int>("half"); }, refuses("get<double>"));
  EXPECT_THAT([&] { point.get<double>("word"); }, refuses("get<std::string>"));
  EXPECT_THAT([&] { point.get<int>("absent"); }, refuses("the axes are big, minus, half, word"));
}

}  // namespace
