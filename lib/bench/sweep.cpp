#include <algorithm>
#include <stdexcept>

#include <allocbench/bench/sweep.hpp>

#include "records.hpp"
#include "sweep_state.hpp"
#include "text/text.hpp"

namespace allocbench {
namespace detail {
namespace {

std::vector<std::weak_ptr<SweepState>>& sweeps() {
  static std::vector<std::weak_ptr<SweepState>> all;
  return all;
}

void add_axis_to(SweepState& sweep, Axis axis, const std::vector<AxisValue>& values) {
  const std::string which = "the axis " + in_quotes(axis.name()) + " of " + in_quotes(sweep.group);
  const auto is_namesake = [&](const Axis& other) { return other.name() == axis.name(); };
  if (is_namesake(sweep.strategy_names) ||
      std::any_of(sweep.axes.begin(), sweep.axes.end(), is_namesake))
    throw std::invalid_argument(which + " needs another name: that one is taken");
  if (as_word(axis.name()) != axis.name())
    throw std::invalid_argument(which + R"( needs a name without spaces or any of /:,="\)");
  if (values.empty()) throw std::invalid_argument(which + " needs at least one value");
  for (const AxisValue& value : values) axis.add(value.value);
  sweep.axes.push_back(std::move(axis));
  sweep.update_rows();
}

/// Appends `text`, unless it is there.
void add_once(std::vector<std::string>& texts, const std::string& text) {
  if (std::count(texts.begin(), texts.end(), text) == 0) texts.push_back(text);
}

void apply_axis_option(const std::string& name, const std::vector<std::string>& texts) {
  std::vector<Axis*> namesakes;
  std::vector<std::string> names;
  std::vector<std::string> choices;
  for (const auto& sweep : all_sweeps()) {
    for (Axis* axis : sweep->all_axes()) {
      add_once(names, axis->name());
      if (axis->name() != name) continue;
      namesakes.push_back(axis);
      add_once(choices, axis->choices());
    }
  }
  if (namesakes.empty()) throw std::invalid_argument("--axis: " + no_such_axis(name, names));
  for (const std::string& text : texts) {
    const auto takes_it = [&](const Axis* axis) { return axis->parse(text).has_value(); };
    if (std::none_of(namesakes.begin(), namesakes.end(), takes_it)) {
      throw std::invalid_argument("--axis: " + in_quotes(name) + " cannot be " + in_quotes(text) +
                                  "; choose from " + joined(choices, "; "));
    }
  }
  for (Axis* axis : namesakes) axis->choose(texts);
}

}  // namespace

std::vector<std::shared_ptr<SweepState>> all_sweeps() {
  std::vector<std::shared_ptr<SweepState>> alive;
  for (const auto& sweep : sweeps()) {
    if (!sweep.expired()) alive.push_back(sweep.lock());
  }
  return alive;
}

AnySweep::AnySweep(const std::string& group) : state_(std::make_shared<SweepState>(group)) {
  if (group.empty()) throw std::invalid_argument("a sweep needs a name");
  sweeps().push_back(state_);
}

void AnySweep::add_axis(const std::string& name, const std::vector<AxisValue>& values) const {
  add_axis_to(*state_, {name, Axis::Kind::plain}, values);
}

void AnySweep::add_static_axis(const std::string& name, const std::vector<AxisValue>& values,
                               const std::vector<std::string>& names) const {
  if (!names.empty() && names.size() != values.size()) {
    throw std::invalid_argument("the axis " + in_quotes(name) + " has " +
                                counted(values.size(), "type") + " but " +
                                counted(names.size(), "name"));
  }
  add_axis_to(*state_, {name, Axis::Kind::compiled},
              names.empty() ? values : std::vector<AxisValue>(names.begin(), names.end()));
}

void AnySweep::add_cache_axis() const {
  add_axis_to(*state_, {"cache", Axis::Kind::cache}, {name(Cache::hot), name(Cache::cold)});
}

void AnySweep::add_condition(std::function<bool(const Point&)> condition) const {
  state_->conditions.push_back(std::move(condition));
  state_->update_rows();
}

void AnySweep::add_strategy(const std::string& name, Strategy strategy, Role role) const {
  if (name.empty()) throw std::invalid_argument("a strategy needs a name");
  state_->strategy_names.add(name);
  state_->strategies.emplace_back(std::move(strategy), role);
  state_->update_rows();
}

void AnySweep::set_one_at_a_time() const {
  state_->one_at_a_time = true;
  state_->update_rows();
}

}  // namespace detail

void apply_axis_options() {
  if (options().axes.empty()) return;
  for (const auto& [name, texts] : options().axes) detail::apply_axis_option(name, texts);
  for (const auto& sweep : detail::all_sweeps()) sweep->update_rows();
}

}  // namespace allocbench
