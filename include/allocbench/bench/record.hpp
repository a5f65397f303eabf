#pragma once

#include <functional>
#include <string>
#include <vector>

#include <allocbench/bench/point.hpp>
#include <allocbench/bench/row.hpp>

namespace allocbench {

/// The part that a row takes in a ranking.
enum class Role {
  candidate,  ///< It may win.
  limit,      ///< It shows how fast the others could be, and does not do their job.
  unranked,   ///< It is a check, a model or a special case, and no alternative to the others.
};

/// What a row is, as the results state it. Rows compete when their group and parameters are equal.
struct RowRecord {
  /// The job, such as "gemm/square".
  std::string group;
  /// This row's way to do the job, such as "tiled". A row without one is not ranked.
  std::string strategy{};
  Role role = Role::candidate;
  std::vector<Parameter> parameters{};
};

/// As `register_row(name, prepare)`, for a row that is `record` whatever its name. Arguments that
/// you add to the result, with `Args` and `ArgNames`, follow the record's own parameters.
Registered* register_row(const std::string& name, RowRecord record,
                         std::function<Workload(Row&)> prepare);

}  // namespace allocbench
