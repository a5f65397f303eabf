#include "axis.hpp"

#include <algorithm>
#include <charconv>
#include <cmath>
#include <cstdlib>
#include <memory>
#include <regex>
#include <stdexcept>

#include <cxxabi.h>

#include <allocbench/bench/sweep.hpp>

#include "records.hpp"
#include "text/text.hpp"

namespace allocbench::detail {
namespace {

void make_float(ParameterValue& value) {
  if (const auto* whole = std::get_if<std::int64_t>(&value)) value = static_cast<double>(*whole);
}

/// So that "half" means "float16".
std::string usual_type_name(const std::string& text) {
  try {
    return std::string{name(parse_element_type(text))};
  } catch (const std::invalid_argument&) {
    return text;
  }
}

}  // namespace

AxisValue::AxisValue(float number) {
  char digits[32];
  double widened = 0;
  read_whole({digits, std::to_chars(digits, std::end(digits), number).ptr}, widened);
  value = widened;
}

std::string short_type_name(const std::type_info& type) {
  const std::unique_ptr<char, void (*)(void*)> full{
      abi::__cxa_demangle(type.name(), nullptr, nullptr, nullptr), std::free};
  const std::regex clutter{R"((\w+|\(anonymous namespace\))::| (?=\W)|(,) )"};
  return std::regex_replace(full ? full.get() : type.name(), clutter, "$2");
}

std::string as_word(const ParameterValue& value) {
  std::string word = value_text(value);
  std::replace_if(
      word.begin(), word.end(),
      [](char c) { return std::string_view{" /:,=\"\\"}.find(c) != std::string_view::npos; }, '_');
  return word.empty() ? "_" : word;
}

void Axis::add(ParameterValue value) {
  const auto refuse = [&](const std::string& what) {
    throw std::invalid_argument("the axis " + in_quotes(name_) + " has " + what);
  };
  const auto is_string = [](const auto& any) { return std::holds_alternative<std::string>(any); };
  if (!declared_.empty() && value.index() != declared_.front().index()) {
    if (is_string(value) || is_string(declared_.front()))
      refuse("both numbers and strings: make them all strings");
    std::for_each(declared_.begin(), declared_.end(), make_float);
    make_float(value);
  }
  const auto reads_the_same = [&](const ParameterValue& other) {
    return other == value || (is_string(value) && as_word(other) == as_word(value));
  };
  if (std::any_of(declared_.begin(), declared_.end(), reads_the_same))
    refuse(in_quotes(as_word(value)) + " twice: give each value a name of its own");
  declared_.push_back(std::move(value));
}

std::size_t Axis::position_of(const ParameterValue& value) const {
  return static_cast<std::size_t>(std::find(declared_.begin(), declared_.end(), value) -
                                  declared_.begin());
}

// A program's code may take an unknown string for one that it knows, and so misname a row.
bool Axis::takes_any_number() const {
  return kind_ == Kind::plain && !std::holds_alternative<std::string>(declared_.front());
}

std::optional<ParameterValue> Axis::parse(const std::string& text) const {
  if (!takes_any_number()) {
    for (const std::string& name : {text, kind_ == Kind::compiled ? usual_type_name(text) : text}) {
      for (const ParameterValue& value : declared_) {
        if (as_word(value) == as_word(name)) return value;
      }
    }
  } else if (std::holds_alternative<double>(declared_.front())) {
    if (double real = 0; read_whole(text, real) && std::isfinite(real)) return real;
  } else if (std::int64_t whole = 0; read_whole(text, whole)) {
    return whole;
  }
  return std::nullopt;
}

void Axis::choose(const std::vector<std::string>& texts) {
  std::vector<ParameterValue>& chosen = chosen_.emplace();
  for (const std::string& text : texts) {
    const std::optional<ParameterValue> value = parse(text);
    if (value && std::count(chosen.begin(), chosen.end(), *value) == 0) chosen.push_back(*value);
  }
}

std::string Axis::choices() const {
  constexpr std::size_t most_numbers = 12;
  std::vector<std::string> words(declared_.size());
  std::transform(declared_.begin(), declared_.end(), words.begin(), as_word);
  if (!takes_any_number()) return joined(words);
  if (words.size() > most_numbers) {
    words.erase(words.begin() + 4, words.end() - 1);
    words[3] = "...";
  }
  const bool are_floats = std::holds_alternative<double>(declared_.front());
  return joined(words) + (are_floats ? ", or any number" : ", or any integer");
}

}  // namespace allocbench::detail
