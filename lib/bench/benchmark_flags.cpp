#include "benchmark_flags.hpp"

#include <algorithm>
#include <cstdlib>
#include <initializer_list>
#include <list>
#include <stdexcept>

#include "compat.hpp"
#include "text/text.hpp"

namespace allocbench::detail {
namespace {

std::string value_of(const std::vector<std::string>& arguments, const std::string& name,
                     const char* fallback) {
  const std::string flag = "--benchmark_" + name;
  for (auto argument = arguments.rbegin(); argument != arguments.rend(); ++argument) {
    if (*argument == flag && std::string_view{fallback} == "false") return "true";
    if (argument->rfind(flag + "=", 0) == 0) return argument->substr(flag.size() + 1);
  }
  std::string variable = flag.substr(2);
  std::transform(variable.begin(), variable.end(), variable.begin(),
                 [](unsigned char c) { return static_cast<char>(std::toupper(c)); });
  const char* value = std::getenv(variable.c_str());
  return value != nullptr ? value : fallback;
}

[[noreturn]] void refuse(const std::string& name, const std::string& value,
                         const std::string& wanted) {
  throw std::invalid_argument("--benchmark_" + name + ": " + in_quotes(value) + " is not " +
                              wanted);
}

std::string choice_of(const std::vector<std::string>& arguments, const std::string& name,
                      std::initializer_list<const char*> choices) {
  std::string value = value_of(arguments, name, *choices.begin());
  std::string listed = "one of";
  for (const char* choice : choices) {
    if (value == choice) return value;
    listed += std::string{" "} + choice;
  }
  refuse(name, value, listed);
}

std::string min_time_of(const std::vector<std::string>& arguments) {
  std::string value = value_of(arguments, "min_time", default_min_time);
  char* end = nullptr;
  const double amount = std::strtod(value.c_str(), &end);
  const std::string number = value.substr(0, static_cast<std::size_t>(end - value.c_str()));
  const std::string_view unit = end;
  if (unit == "x" && is_benchmark_1_8 && amount >= 1 && amount <= 1e9 &&
      number.find_first_not_of("0123456789") == std::string::npos)
    return value;
  if (number.empty() || !(amount >= 0 && amount <= 1e6) || !(unit.empty() || unit == "s")) {
    refuse("min_time", value,
           is_benchmark_1_8 ? "seconds, such as 0.1, or a count, such as 100x"
                            : "seconds, such as 0.1");
  }
  return is_benchmark_1_8 ? number + "s" : number;
}

bool is_true(const std::string& value) {
  const std::string word = lowered(value);
  return word != "0" && word != "f" && word != "n" && word != "false" && word != "no" &&
         word != "off";
}

}  // namespace

BenchmarkFlags read_benchmark_flags(const std::vector<std::string>& arguments) {
  choice_of(arguments, "time_unit", {"ns", "us", "ms", "s"});
  if (value_of(arguments, "color", "auto").empty()) refuse("color", "", "auto, true or false");
  const std::string repetitions = value_of(arguments, "repetitions", "1");
  if (std::strtol(repetitions.c_str(), nullptr, 10) < 1)
    refuse("repetitions", repetitions, "a positive count");
  return {value_of(arguments, "filter", ""),
          choice_of(arguments, "format", {"console", "json", "csv"}),
          value_of(arguments, "out", ""),
          choice_of(arguments, "out_format", {"json", "console", "csv"}),
          min_time_of(arguments),
          is_true(value_of(arguments, "list_tests", "false")),
          !value_of(arguments, "format", "").empty(),
          is_true(value_of(arguments, "enable_random_interleaving", "false")),
          !value_of(arguments, "min_time", "").empty()};
}

void initialize_benchmark(const std::string& program, std::vector<std::string> arguments) {
  static std::list<std::string> programs;  // Google Benchmark keeps the pointer.
  std::vector<char*> pointers{programs.emplace_back(program).data()};
  for (std::string& argument : arguments) pointers.push_back(argument.data());
  int count = static_cast<int>(pointers.size());
  pointers.push_back(nullptr);
  benchmark::Initialize(&count, pointers.data());
  if (count > 1)
    throw std::invalid_argument("cannot use the argument " + in_quotes(pointers[1]) +
                                "; see --help");
}

}  // namespace allocbench::detail
