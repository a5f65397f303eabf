#include "compat.hpp"

#include <locale>
#include <optional>
#include <regex>
#include <sstream>

namespace benchmark {

// Every release since 1.7 exports its flags. These have no setter, and calling Initialize again
// would repeat its side effects.
extern bool FLAGS_benchmark_list_tests;                  // NOLINT(readability-identifier-naming)
extern bool FLAGS_benchmark_enable_random_interleaving;  // NOLINT(readability-identifier-naming)

extern std::conditional_t<allocbench::detail::is_benchmark_1_8, std::string, double>
    FLAGS_benchmark_min_time;  // NOLINT(readability-identifier-naming)

// The library's own function, where there is one, is the better match.
template <class Count>
void MaybeReenterWithoutASLR(Count /*argc*/, char** /*argv*/) {}

}  // namespace benchmark

namespace allocbench::detail {
namespace {

// Up to 1.9.5 the library keeps its default reporter; later, the caller does.
using StockReporter = benchmark::BenchmarkReporter;
[[maybe_unused]] std::shared_ptr<StockReporter> hold(StockReporter* kept) {
  return {kept, [](StockReporter* /*kept*/) {}};
}
[[maybe_unused]] std::shared_ptr<StockReporter> hold(std::unique_ptr<StockReporter> given) {
  return given;
}

}  // namespace

// A State does not say how many arguments it has, nor whether its loop has begun. An explicit
// instantiation may name private members, and fails to compile should they change.
template <auto Arguments, auto Started>
struct StateReader {
  friend const std::vector<std::int64_t>& read_arguments(const benchmark::State& state) {
    return state.*Arguments;
  }
  friend bool read_started(const benchmark::State& state) { return state.*Started; }
};
const std::vector<std::int64_t>& read_arguments(const benchmark::State& state);
bool read_started(const benchmark::State& state);
template struct StateReader<&benchmark::State::range_, &benchmark::State::started_>;

const std::vector<std::int64_t>& arguments_of(const benchmark::State& state) {
  return read_arguments(state);
}

bool has_started(const benchmark::State& state) { return read_started(state); }

void reenter_as_stock_main(int argc, char** argv) {
  benchmark::MaybeReenterWithoutASLR(argc, argv);
}

double min_time_ns() {
  std::stringstream text;
  text.imbue(std::locale::classic());
  text << benchmark::FLAGS_benchmark_min_time;
  double amount = 0;
  text >> amount;
  return text.peek() == 'x' ? 0 : amount * 1e9;
}

bool is_selected(const std::string& name) {
  const std::string filter = benchmark::GetBenchmarkFilter();
  if (filter.empty() || filter == "all") return true;
  const bool excludes = filter.front() == '-';
  static std::optional<std::pair<std::string, std::regex>> compiled;
  if (!compiled || compiled->first != filter)
    compiled.emplace(filter, std::regex{filter.substr(excludes ? 1 : 0), std::regex::extended});
  return std::regex_search(name, compiled->second) != excludes;
}

void set_list_only(bool list_only) { benchmark::FLAGS_benchmark_list_tests = list_only; }

bool stop_interleaving() {
  return std::exchange(benchmark::FLAGS_benchmark_enable_random_interleaving, false);
}

std::shared_ptr<benchmark::BenchmarkReporter> stock_display_reporter() {
  return hold(benchmark::CreateDefaultDisplayReporter());
}

}  // namespace allocbench::detail
