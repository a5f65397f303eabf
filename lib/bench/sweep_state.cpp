#include "sweep_state.hpp"

#include <algorithm>

#include "records.hpp"
#include "text/text.hpp"

namespace allocbench::detail {

std::vector<Axis*> SweepState::all_axes() {
  std::vector<Axis*> all;
  all.reserve(axes.size() + 1);
  for (Axis& axis : axes) all.push_back(&axis);
  if (!strategies.empty()) all.push_back(&strategy_names);
  return all;
}

/// The last axis changes fastest.
std::vector<Point> SweepState::points() const {
  std::vector<Point> all(1);
  for (const Axis& axis : axes) {
    for (const Point& shorter : std::exchange(all, {})) {
      for (const ParameterValue& value : axis.values()) {
        std::vector<Parameter> parameters = shorter.parameters();
        parameters.emplace_back(axis.name(), value);
        all.emplace_back(std::move(parameters));
      }
    }
  }
  for (const auto& condition : conditions)
    all.erase(std::remove_if(all.begin(), all.end(), std::not_fn(condition)), all.end());
  return all;
}

void SweepState::add_contest(const Point& point) {
  std::string name_end;
  std::vector<std::size_t> positions;
  std::optional<Cache> cache;
  for (std::size_t i = 0; i < axes.size(); ++i) {
    const ParameterValue& value = point.parameters()[i].second;
    name_end += '/' + as_word(axes[i].name()) + ':' + as_word(value);
    if (axes[i].kind() == Axis::Kind::compiled) positions.push_back(axes[i].position_of(value));
    if (axes[i].kind() == Axis::Kind::cache) cache = static_cast<Cache>(axes[i].position_of(value));
  }
  Contest& contest = contests_.emplace_back(point, cache, one_at_a_time);
  for (const ParameterValue& strategy : strategy_names.values()) {
    const std::size_t index = strategy_names.position_of(strategy);
    const std::string name = printable(group) + '/' + as_word(strategy) + name_end;
    const Role role = strategies[index].second;
    set_record(name, {group, std::get<std::string>(strategy), role, point.parameters()});
    contest.add_row(name, role, [this, index, positions](SweepRow& row) {
      strategies[index].first(row, positions);
    });
  }
}

// NOLINTBEGIN(clang-analyzer-cplusplus.NewDeleteLeaks): Google Benchmark owns its entries.
void SweepState::update_rows() {
  if (strategies.empty()) return;
  session().release_row();  // It may refer to a contest.
  contests_.clear();
  for (const Point& point : points()) add_contest(point);

  const std::size_t width = strategy_names.values().size();
  const std::size_t rows = contests_.size() * width;
  while (entries_.size() < rows) {
    const auto body = [self = shared_from_this(), row = entries_.size()](benchmark::State& state) {
      const std::size_t each = self->strategy_names.values().size();
      self->contests_[row / each].run(row % each, state);
    };
    entries_.push_back(benchmark::RegisterBenchmark("", body)->UseManualTime());
  }
  for (std::size_t row = 0; row < entries_.size(); ++row)
    entries_[row]->Name(row < rows ? contests_[row / width].name(row % width) : "DISABLED_");
}
// NOLINTEND(clang-analyzer-cplusplus.NewDeleteLeaks)

}  // namespace allocbench::detail
