#pragma once

#include <string>

#include <benchmark/benchmark.h>

#include <allocbench/bench/record.hpp>

namespace allocbench::detail {

/// The record that a row was registered with, or else the one that its name spells.
RowRecord record_of(const benchmark::BenchmarkName& name);

/// Whether the row was registered with a record.
bool is_recorded(const benchmark::BenchmarkName& name);

/// A part of a name as a whole number, a decimal number or else text.
Parameter::second_type typed_value(const std::string& text);

/// Reads group/strategy/parameters, where the group has at least two parts. Any other name is a
/// group with no strategy.
RowRecord record_from_name(const std::string& name);

/// In quotes, with any control character replaced.
std::string json_string(const std::string& text);
/// The record's members of a JSON object.
std::string json_members(const RowRecord& record);

std::string value_text(const Parameter::second_type& value);
/// The parameters for people: "4KiB", or "m:128 n:256".
std::string point_text(const RowRecord& record);

}  // namespace allocbench::detail
