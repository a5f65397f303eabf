#include <algorithm>
#include <initializer_list>
#include <stdexcept>

#include <allocbench/bench/options.hpp>

#include "text/text.hpp"

namespace allocbench {
namespace {

template <class Choice>
Choice parse_choice(std::string_view text, std::initializer_list<Choice> all) {
  std::string choices;
  for (const Choice choice : all) {
    if (detail::lowered(text) == name(choice)) return choice;
    choices += std::string{" "} + name(choice);
  }
  throw std::invalid_argument(detail::in_quotes(text) + " is not one of" + choices);
}

struct Flag {
  std::string_view name;
  void (*apply)(Options&, std::string_view);
};

constexpr Flag own_flags[] = {
    {"--device", [](Options& to,
                    std::string_view text) { to.device = Device::parse(detail::printable(text)); }},
    {"--sizes", [](Options& to, std::string_view text) { to.sizes = Size::parse_list(text); }},
    {"--dtype",
     [](Options& to, std::string_view text) {
       to.dtype = parse_element_type(detail::printable(text));
     }},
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
