#pragma once

#include <cstdint>
#include <string>
#include <type_traits>
#include <utility>
#include <variant>
#include <vector>

namespace allocbench {

using ParameterValue = std::variant<std::int64_t, double, std::string>;

/// A value's name, and the value.
using Parameter = std::pair<std::string, ParameterValue>;

/// One value from each axis of a sweep.
class Point {
 public:
  Point() = default;
  explicit Point(std::vector<Parameter> parameters) : parameters_(std::move(parameters)) {}

  /// The value of an axis, as a number or a std::string. That of an axis of types is the type's
  /// name. Throws std::invalid_argument if there is no such axis, or if a T cannot hold the value.
  template <class T>
  T get(const std::string& axis) const {
    const ParameterValue& value = value_of(axis);
    if (const auto* same = std::get_if<Stored<T>>(&value)) {
      if constexpr (std::is_integral_v<T>) {
        const auto narrow = static_cast<T>(*same);
        if (static_cast<std::int64_t>(narrow) == *same && (std::is_signed_v<T> || *same >= 0))
          return narrow;
      } else {
        return static_cast<T>(*same);
      }
    }
    if constexpr (std::is_floating_point_v<T>) {
      if (const auto* whole = std::get_if<std::int64_t>(&value)) return static_cast<T>(*whole);
    }
    refuse_type(axis);
  }

  /// The same, with `otherwise` where the sweep has no such axis.
  template <class T>
  T get(const std::string& axis, T otherwise) const {
    return find(axis) != nullptr ? get<T>(axis) : otherwise;
  }

  const std::vector<Parameter>& parameters() const noexcept { return parameters_; }

 private:
  template <class T>
  using Stored =
      std::conditional_t<std::is_integral_v<T>, std::int64_t,
                         std::conditional_t<std::is_floating_point_v<T>, double, std::string>>;

  const ParameterValue* find(const std::string& axis) const noexcept;
  const ParameterValue& value_of(const std::string& axis) const;
  [[noreturn]] void refuse_type(const std::string& axis) const;

  std::vector<Parameter> parameters_;
};

}  // namespace allocbench
