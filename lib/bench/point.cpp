#include <stdexcept>

#include <allocbench/bench/point.hpp>

#include "records.hpp"
#include "text/text.hpp"

namespace allocbench {

const ParameterValue* Point::find(const std::string& axis) const noexcept {
  for (const auto& [name, value] : parameters_) {
    if (name == axis) return &value;
  }
  return nullptr;
}

const ParameterValue& Point::value_of(const std::string& axis) const {
  if (const ParameterValue* value = find(axis)) return *value;
  std::vector<std::string> names;
  names.reserve(parameters_.size());
  for (const Parameter& parameter : parameters_) names.push_back(parameter.first);
  throw std::invalid_argument(detail::no_such_axis(axis, names));
}

void Point::refuse_type(const std::string& axis) const {
  constexpr const char* types[] = {"std::int64_t", "double", "std::string"};
  const ParameterValue& value = value_of(axis);
  throw std::invalid_argument("the axis " + detail::in_quotes(axis) + " is " +
                              detail::in_quotes(detail::value_text(value)) +
                              ", which that type cannot hold: read it with get<" +
                              types[value.index()] + ">");
}

}  // namespace allocbench
