#pragma once

#include <optional>
#include <string>
#include <vector>

#include <allocbench/bench/point.hpp>

namespace allocbench::detail {

/// The values that one parameter of a sweep takes.
class Axis {
 public:
  enum class Kind {
    plain,       ///< Numbers, which --axis replaces, or strings, which it narrows.
    compiled,    ///< Types or constants.
    cache,       ///< Hot and cold.
    strategies,  ///< No parameter, but --axis narrows it like one.
  };

  Axis(std::string name, Kind kind) : name_(std::move(name)), kind_(kind) {}

  /// Throws std::invalid_argument if a row's name could not tell it from an earlier value, or if
  /// one is a number and the other is not. One float makes floats of all.
  void add(ParameterValue value);

  const std::string& name() const noexcept { return name_; }
  Kind kind() const noexcept { return kind_; }
  /// Those to measure.
  const std::vector<ParameterValue>& values() const noexcept {
    return chosen_ ? *chosen_ : declared_;
  }
  /// Among the values that were added.
  std::size_t position_of(const ParameterValue& value) const;

  /// The value that a user's text means, if this axis can take it.
  std::optional<ParameterValue> parse(const std::string& text) const;
  /// Keeps to those of `texts` that it can take.
  void choose(const std::vector<std::string>& texts);
  /// What it can take, for people.
  std::string choices() const;

 private:
  bool takes_any_number() const;

  std::string name_;
  Kind kind_;
  std::vector<ParameterValue> declared_;
  std::optional<std::vector<ParameterValue>> chosen_;
};

/// A value as a part of a row's name, and of --axis: whatever would divide either is an underscore.
std::string as_word(const ParameterValue& value);

}  // namespace allocbench::detail
