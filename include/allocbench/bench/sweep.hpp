#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <iterator>
#include <memory>
#include <string>
#include <type_traits>
#include <typeinfo>
#include <utility>
#include <variant>
#include <vector>

#include <allocbench/bench/record.hpp>
#include <allocbench/memory/element_type.hpp>

/// Makes a strategy of a function template, which C++ cannot pass by name.
#define ALLOCBENCH_TEMPLATE(...) \
  [](::allocbench::SweepRow& row, auto... types) { return __VA_ARGS__(row, types...); }

namespace allocbench {

/// What a strategy is given: the values of its point, its stream, and the timer.
class SweepRow : public Point, public Row {
 public:
  using Measure = std::function<void(SweepRow&, Workload&)>;

  SweepRow(Point point, Measure measure) : Point(std::move(point)), measure_(std::move(measure)) {}

  /// Times `workload`, in turns with the point's other strategies. Call it once. If the workload
  /// throws or CUDA fails, the row fails and `measure` returns as usual.
  void measure(Workload workload) { measure_(*this, workload); }

 private:
  Measure measure_;
};

/// What a strategy is given for an axis of types.
template <class T>
struct Type {
  using type = T;  // NOLINT(readability-identifier-naming): as in std::type_identity.
};

/// A list for several sweeps to share.
template <class... Types>
struct TypeList {};

namespace detail {

/// Lets a list of values be written with any type of number or string.
struct AxisValue {
  template <class T, class = std::enable_if_t<std::is_integral_v<T>>>
  AxisValue(T number) : value(static_cast<std::int64_t>(number)) {}
  AxisValue(float number);  ///< As it is written, so 0.1F is 0.1.
  AxisValue(double number) : value(number) {}
  AxisValue(std::string text) : value(std::move(text)) {}
  AxisValue(const char* text) : value(std::string{text}) {}

  ParameterValue value;
};

/// Without namespaces.
std::string short_type_name(const std::type_info& type);

template <class T>
std::string type_name() {
  if constexpr (is_number<T> && sizeof(T) <= sizeof(double) && !std::is_same_v<T, std::byte>) {
    return std::string{name(element_type_of<T>())};
  } else {
    return short_type_name(typeid(T));
  }
}

/// An axis whose values are known to the compiler.
template <class... Tags>
struct StaticAxis {
  static std::variant<Tags...> tag(std::size_t index) {
    const std::variant<Tags...> tags[] = {Tags{}...};
    return tags[index];
  }
};

class SweepState;

/// All of a Sweep that does not depend on its types.
class AnySweep {
 public:
  /// A strategy, which is also given the position of the row's value on each static axis.
  using Strategy = std::function<void(SweepRow&, const std::vector<std::size_t>&)>;

  explicit AnySweep(const std::string& group);
  void add_axis(const std::string& name, const std::vector<AxisValue>& values) const;
  /// `names` replaces `values`, unless it is empty.
  void add_static_axis(const std::string& name, const std::vector<AxisValue>& values,
                       const std::vector<std::string>& names) const;
  void add_cache_axis() const;
  void add_condition(std::function<bool(const Point&)> condition) const;
  void add_strategy(const std::string& name, Strategy strategy, Role role) const;
  void set_one_at_a_time() const;

 private:
  std::shared_ptr<SweepState> state_;
};

}  // namespace detail

/// Strategies for one job, each measured at every combination of the axes' values. Each point of
/// each strategy is a row of Google Benchmark's, named `group/strategy/axis:value/...`.
///
/// A Sweep is a handle. Every call takes effect at once, makes no CUDA call, and returns a handle
/// to the same sweep, which need not be kept. A call throws std::invalid_argument for a name or
/// value that is repeated, and for an axis with no values or with both numbers and strings.
template <class... StaticAxes>
class Sweep {
 public:
  explicit Sweep(detail::AnySweep any) : any_(std::move(any)) {}

  /// Adds an axis of integers, floats or strings, which a strategy reads with `SweepRow::get`.
  Sweep axis(const std::string& name, const std::vector<detail::AxisValue>& values) const {
    any_.add_axis(name, values);
    return *this;
  }
  /// The same from a container, such as what `benchmark::CreateRange` returns.
  template <class Values>
  Sweep axis(const std::string& name, const Values& values) const {
    return axis(name, std::vector<detail::AxisValue>(std::begin(values), std::end(values)));
  }

  /// Adds an axis of types. Each later strategy takes one more argument, a `Type<T>`. A number's
  /// type is called as in PyTorch and any other as in C++, unless you give `names`.
  template <class... Types>
  auto types(const std::string& name, const std::vector<std::string>& names = {}) const {
    any_.add_static_axis(name, {detail::AxisValue{detail::type_name<Types>()}...}, names);
    return Sweep<StaticAxes..., detail::StaticAxis<Type<Types>...>>{any_};
  }
  template <class... Types>
  auto types(const std::string& name, TypeList<Types...> /*list*/,
             const std::vector<std::string>& names = {}) const {
    return types<Types...>(name, names);
  }

  /// Adds an axis of integers for templates. Each later strategy takes one more argument, a
  /// `std::integral_constant`.
  template <auto... Values>
  auto constants(const std::string& name) const {
    any_.add_static_axis(name, {detail::AxisValue{static_cast<std::int64_t>(Values)}...}, {});
    using Axis = detail::StaticAxis<std::integral_constant<decltype(Values), Values>...>;
    return Sweep<StaticAxes..., Axis>{any_};
  }

  /// Adds the axis "cache", which measures each point with a hot and with a cold L2 cache.
  Sweep hot_and_cold() const {
    any_.add_cache_axis();
    return *this;
  }

  /// Leaves out the points at which `condition` is false. They have no rows.
  Sweep where(std::function<bool(const Point&)> condition) const {
    any_.add_condition(std::move(condition));
    return *this;
  }

  /// The strategies of a point are all set up, and then take turns. After this call they run
  /// one after another, as they must if setting one up changes something that the others use.
  Sweep one_at_a_time() const {
    any_.set_one_at_a_time();
    return *this;
  }

  /// Adds a way to do the job. `function` takes a `SweepRow&`, and an argument for each axis of
  /// types or constants. It runs once for each repetition, and calls `measure`; or it returns what
  /// to time, as for `register_row`. If it throws, its row fails, or for CannotRun is left out.
  template <class Function>
  Sweep strategy(const std::string& name, Function function, Role role = Role::candidate) const {
    any_.add_strategy(
        name,
        [function = std::move(function)](SweepRow& row, const Positions& positions) mutable {
          call(function, row, positions, std::index_sequence_for<StaticAxes...>{});
        },
        role);
    return *this;
  }

 private:
  using Positions = std::vector<std::size_t>;

  template <class Function, std::size_t... Axis>
  static void call(Function& function, SweepRow& row, [[maybe_unused]] const Positions& positions,
                   std::index_sequence<Axis...> /*axes*/) {
    const auto with_tags = [&](auto... tags) {
      if constexpr (std::is_void_v<decltype(function(row, tags...))>) {
        function(row, tags...);
      } else {
        row.measure(function(row, tags...));
      }
    };
    std::visit(with_tags, StaticAxes::tag(positions[Axis])...);
  }

  detail::AnySweep any_;
};

/// Starts a sweep. Call it at namespace scope, or wherever you would register a benchmark.
inline Sweep<> sweep(const std::string& group) { return Sweep<>{detail::AnySweep{group}}; }

/// Gives `options().axes` to the sweeps that exist. `run` does this, and another main may. Throws
/// std::invalid_argument for a name or a value that no sweep can take, and lists those that exist.
void apply_axis_options();

}  // namespace allocbench
