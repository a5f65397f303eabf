#pragma once

#include <deque>
#include <functional>
#include <memory>
#include <string>
#include <vector>

#include <allocbench/bench/sweep.hpp>

#include "axis.hpp"
#include "contest.hpp"

namespace allocbench::detail {

/// What a sweep is made of, and its rows.
///
/// A sweep has no last call, and under another main nothing of ours runs between its making and
/// its rows. So every change brings Google Benchmark's list up to date. That list cannot shrink,
/// but its entries can be renamed: the sweep's nth entry always stands for its nth row.
class SweepState : public std::enable_shared_from_this<SweepState> {
 public:
  explicit SweepState(std::string group_name) : group(std::move(group_name)) {}

  /// Call it after any change to the members below.
  void update_rows();
  /// The strategies last, if there are any.
  std::vector<Axis*> all_axes();

  std::string group;
  std::vector<Axis> axes;
  Axis strategy_names{"strategy", Axis::Kind::strategies};
  std::vector<std::pair<AnySweep::Strategy, Role>> strategies;
  std::vector<std::function<bool(const Point&)>> conditions;
  bool one_at_a_time = false;

 private:
  std::vector<Point> points() const;
  void add_contest(const Point& point);

  std::deque<Contest> contests_;  ///< One for each point.
  std::vector<Registered*> entries_;
};

/// Every sweep that still has rows or a handle, oldest first.
std::vector<std::shared_ptr<SweepState>> all_sweeps();

}  // namespace allocbench::detail
