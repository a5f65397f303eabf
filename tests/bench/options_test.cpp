#include <random>

#include <gmock/gmock.h>

#include <allocbench/bench/options.hpp>

namespace {

namespace ab = allocbench;
using testing::ElementsAre;
using testing::HasSubstr;
using testing::ThrowsMessage;

TEST(Size, ReadsWhatPeopleType) {
  struct Case {
    const char* text;
    const char* name;
    std::size_t bytes;
  };
  for (const Case& known : std::initializer_list<Case>{{"4096", "4KiB", 4096},
                                                       {"4KiB", "4KiB", 4096},
                                                       {" 4 kib ", "4KiB", 4096},
                                                       {"4k", "4KiB", 4096},
                                                       {"1MB", "1MB", 1000000},
                                                       {"128MB", "128MB", 128000000},
                                                       {"1.5GiB", "1536MiB", 1610612736},
                                                       {".5KiB", "512B", 512},
                                                       {"0.1MB", "100KB", 100000},
                                                       {"1001 bytes", "1001B", 1001},
                                                       {"5GiB", "5GiB", 5368709120},
                                                       {"500000x1000", "500000x1000", 2000000000},
                                                       {"2 X 3*4", "2x3x4", 96},
                                                       {"2\xC3\x97"
                                                        "3",
                                                        "2x3", 24}}) {
    const ab::Size size = ab::Size::parse(known.text);
    EXPECT_EQ(size.name(), known.name);
    EXPECT_EQ(size.bytes(4), known.bytes) << known.text;
  }
}

TEST(Size, RefusesTheRestWithTheCause) {
  for (const auto& bad : std::initializer_list<std::pair<const char*, const char*>>{
           {"", "positive number"},
           {"-4", "positive number"},
           {"0", "zero"},
           {"4x0", "zero"},
           {"4x", "positive number"},
           {"1.000", "needs a unit"},
           {"0.3KiB", "whole number"},
           {"1.2.3MB", "decimal point"},
           {"4 parsecs", "unknown unit"},
           {"1e6", "unknown unit"},
           {"4x4KiB", "no unit"},
           {"1.5x2", "whole numbers"},
           {"9999TiB", "limit"},
           {"4294967296x4294967296", "limit"},
           {"1x1x1x1x1x1x1x1x1", "at most 8"},
           {"999999999999999999999999", "too many digits"},
           {"1,024", "thousands"},
           {"1,,2", "positive number"}}) {
    EXPECT_THAT([&] { ab::Size::parse_list(bad.first); },
                ThrowsMessage<std::invalid_argument>(HasSubstr(bad.second)))
        << bad.first;
  }
  EXPECT_THROW(ab::Size::parse_list(std::string(1000000, ',')), std::invalid_argument);
}

TEST(Size, ANameReadsBackAsTheSameSize) {
  std::mt19937_64 random{1};
  for (int i = 0; i < 2000; ++i) {
    const std::size_t bytes = (((random() % 1000) + 1) * (i % 2 == 0 ? 1000 : 1))
                              << (random() % 30);
    EXPECT_EQ(ab::Size::parse(ab::Size::parse(std::to_string(bytes)).name()).bytes(1), bytes);
  }
}

TEST(Size, AListDropsRepeats) { EXPECT_EQ(ab::Size::parse_list("4096, 4KiB,1MiB,").size(), 2U); }

TEST(Options, TakesOursAndLeavesTheRest) {
  std::vector<std::string> arguments{
      "--device=CUDA:1", "--benchmark_filter=x", "--dtype",   "bf16",
      "--cache=cold",    "--clock=host",         "--trace=a", "--trace=b",
      "--sizesx"};
  const ab::Options options = ab::parse_options(arguments);
  EXPECT_THAT(arguments, ElementsAre("--benchmark_filter=x", "--sizesx"));
  EXPECT_EQ(options.device, ab::Device::cuda(1));
  EXPECT_EQ(options.dtype, ab::ElementType::bfloat16);
  EXPECT_EQ(options.cache, ab::Cache::cold);
  EXPECT_EQ(options.clock, ab::Clock::host);
  EXPECT_THAT(options.traces, ElementsAre("a", "b"));
}

TEST(Options, AnErrorNamesTheFlag) {
  for (const std::string flag : {"--device", "--sizes", "--dtype", "--cache", "--clock"}) {
    for (const char* value : {"", "=", "=nonsense"}) {
      std::vector<std::string> arguments{flag + value, "--benchmark_filter=x"};
      EXPECT_THAT([&] { ab::parse_options(arguments); },
                  ThrowsMessage<std::invalid_argument>(HasSubstr(flag + ": ")));
    }
  }
}

}  // namespace
