#include <algorithm>
#include <initializer_list>
#include <stdexcept>

#include <allocbench/bench/options.hpp>

#include "text/text.hpp"

namespace allocbench {
namespace {

struct DTypeInfo {
  const char* name;
  const char* alias;
  std::size_t bytes;
};

// In the order of the enumeration.
constexpr DTypeInfo dtypes[] = {
    {"uint8", "u8", 1},      {"int8", "i8", 1},       {"int16", "i16", 2},
    {"half", "float16", 2},  {"bfloat16", "bf16", 2}, {"int32", "int", 4},
    {"float", "float32", 4}, {"int64", "i64", 8},     {"double", "float64", 8},
};

[[noreturn]] void refuse_choice(std::string_view text, const std::string& choices) {
  throw std::invalid_argument(detail::in_quotes(text) + " is not one of" + choices);
}

DType parse_dtype(std::string_view text) {
  const std::string wanted = detail::lowered(text);
  std::string choices;
  for (const DTypeInfo& info : dtypes) {
    if (wanted == info.name || wanted == info.alias) return static_cast<DType>(&info - dtypes);
    choices += std::string{" "} + info.name;
  }
  refuse_choice(text, choices);
}

template <class Choice>
Choice parse_choice(std::string_view text, std::initializer_list<Choice> all) {
  std::string choices;
  for (const Choice choice : all) {
    if (detail::lowered(text) == name(choice)) return choice;
    choices += std::string{" "} + name(choice);
  }
  refuse_choice(text, choices);
}

struct Flag {
  std::string_view name;
  void (*apply)(Options&, std::string_view);
};

constexpr Flag own_flags[] = {
    {"--device", [](Options& to,
                    std::string_view text) { to.device = Device::parse(detail::printable(text)); }},
    {"--sizes", [](Options& to, std::string_view text) { to.sizes = Size::parse_list(text); }},
    {"--dtype", [](Options& to, std::string_view text) { to.dtype = parse_dtype(text); }},
    {"--cache",
     [](Options& to, std::string_view text) {
       to.cache = parse_choice(text, {Cache::hot, Cache::cold});
     }},
    {"--clock",
     [](Options& to, std::string_view text) {
       to.clock = parse_choice(text, {Clock::host, Clock::device, Clock::total, Clock::graph});
     }},
    {"--trace", [](Options& to, std::string_view text) { to.traces.emplace_back(text); }},
    {"--layout",
     [](Options& to, std::string_view text) { to.layouts.push_back(detail::printable(text)); }},
};

}  // namespace

const char* name(DType dtype) noexcept { return dtypes[static_cast<int>(dtype)].name; }
std::size_t element_bytes(DType dtype) noexcept { return dtypes[static_cast<int>(dtype)].bytes; }

Options parse_options(std::vector<std::string>& arguments) {
  Options parsed;
  std::vector<std::string> rest;
  for (std::size_t i = 0; i < arguments.size(); ++i) {
    const std::string_view argument = arguments[i];
    const std::string_view flag_name = argument.substr(0, argument.find('='));
    const Flag* flag = std::find_if(std::begin(own_flags), std::end(own_flags),
                                    [&](const Flag& known) { return known.name == flag_name; });
    if (flag == std::end(own_flags)) {
      rest.emplace_back(argument);
      continue;
    }
    std::string_view value;
    if (flag_name.size() < argument.size()) {
      value = argument.substr(flag_name.size() + 1);
    } else if (i + 1 < arguments.size() && arguments[i + 1].rfind("--", 0) != 0) {
      value = arguments[++i];
    }
    try {
      if (value.empty()) throw std::invalid_argument("needs a value; see --help");
      flag->apply(parsed, value);
    } catch (const std::invalid_argument& error) {
      throw std::invalid_argument(std::string{flag_name} + ": " + error.what());
    }
  }
  arguments = std::move(rest);
  return parsed;
}

}  // namespace allocbench
