#include "contest.hpp"

#include <new>
#include <stdexcept>
#include <utility>

#include "compat.hpp"
#include "records.hpp"
#include "timing/race.hpp"

namespace allocbench::detail {
namespace {

/// Inside a handler. Whatever a user's own check throws, CUDA remembers the cause.
bool is_out_of_memory() {
  try {
    throw;
  } catch (const std::bad_alloc&) {
    return true;
  } catch (const CudaError& error) {
    return error.code() == cudaErrorMemoryAllocation;
  } catch (...) {
    return cudaPeekAtLastError() == cudaErrorMemoryAllocation;
  }
}

/// For all of a repetition, at its first call.
Request whole_request(const Calibration& calibration, Calibration::Count count) {
  if (calibration.is_fixed(count)) return calibration.request(count, {});
  Request request;
  request.fill_ns = min_time_ns();
  request.may_settle = session().may_settle;
  return request;
}

}  // namespace

/// One race. A strategy's variables must outlive it, so each strategy's call of `measure` starts
/// the next strategy, and the last one's starts the race.
class Contest::Attempt {
 public:
  Attempt(const Contest& contest, std::vector<Member*> members, Request request)
      : contest_(contest), members_(std::move(members)), request_(std::move(request)) {}

  /// Gives each member a result or a failure, unless their company leaves one without memory.
  /// Returns whether it did.
  bool run() {
    start_next();
    for (std::size_t i = 0; fits_ && i < outcomes_.size(); ++i) {
      if (!entered_[i]->failure)
        entered_[i]->waiting.push_back(std::get<Result>(std::move(outcomes_[i])));
    }
    return fits_;
  }

 private:
  void start_next() {
    while (fits_ && started_ < members_.size()) start(*members_[started_++]);
    if (fits_ && !std::exchange(has_raced_, true))
      outcomes_ = race(entrants_, [this](std::size_t index) { fail(*entered_[index]); });
  }

  void start(Member& member) {
    try {
      bool has_measured = false;
      SweepRow row{contest_.point_, [&](SweepRow& same, Workload& workload) {
                     if (std::exchange(has_measured, true))
                       throw std::logic_error("call measure() once: a row has one operation");
                     enter(member, same, workload);
                   }};
      member.strategy(row);
      if (!has_measured) throw std::logic_error("the strategy did not call measure()");
    } catch (...) {
      fail(member);
    }
  }

  void enter(Member& member, Row& row, Workload& workload) {
    // An unchecked cudaMalloc may have failed for the others' sake.
    if (has_company(member) && cudaPeekAtLastError() == cudaErrorMemoryAllocation)
      throw std::bad_alloc{};
    // Or a rival would be blamed for work that is still running.
    if (const auto stream = row.stream_in_use()) synchronize(stream->device());
    if (contest_.cache_) workload.cache = contest_.cache_;
    state_role(workload, member.role, true);
    RowTimer timer{member.runner.settings_for(row)};
    request_.clock = session().options.clock.value_or(workload.clock);
    entrants_.push_back({timer, workload, request_});
    entered_.push_back(&member);
    start_next();
  }

  bool has_company(const Member& member) const {
    return !entered_.empty() && (entered_.size() > 1 || entered_.front() != &member);
  }

  /// Inside a handler.
  void fail(Member& member) {
    if (!fits_ || member.failure) return;
    if (has_company(member) && is_out_of_memory()) {
      fits_ = false;
    } else {
      member.failure = session().explain_failure(member.runner.name());
    }
  }

  const Contest& contest_;
  std::vector<Member*> members_;
  Request request_;
  std::size_t started_ = 0;
  std::vector<Member*> entered_;  ///< In the order of the next two.
  std::vector<Entrant> entrants_;
  std::vector<Outcome> outcomes_;
  bool fits_ = true;
  bool has_raced_ = false;
};

Contest::Contest(Point point, std::optional<Cache> cache, bool one_at_a_time)
    : point_(std::move(point)),
      cache_(cache),
      apart_because_(one_at_a_time ? "the sweep runs one strategy at a time" : nullptr) {}

void Contest::add_row(const std::string& name, Role role, std::function<void(SweepRow&)> strategy) {
  members_.push_back({{RowRunner::Kind::swept, name}, role, std::move(strategy)});
}

void Contest::run(std::size_t row, benchmark::State& state) {
  Member& own = members_[row];
  own.runner.run(state, [&](CurrentRow& /*current*/) {
    if (own.runner.answer_again(state)) return;
    if (own.waiting.empty() && !own.failure)
      measure(own, whole_request(own.runner.calibration(), state.max_iterations));
    if (own.waiting.empty()) throw std::runtime_error(own.failure.value_or(""));
    own.runner.publish(state, std::move(own.waiting.front()));
    own.waiting.pop_front();
  });
}

void Contest::measure(Member& own, const Request& request) {
  // A comparison's turns are between two programs, and a profiler wants one row at a time.
  const bool may_race = !session().turns.is_on() && !session().options.profile;
  std::vector<Member*> selected;
  for (Member& member : members_) {
    if (&member == &own ||
        (may_race && !member.failure && is_selected(member.runner.name() + "/manual_time")))
      selected.push_back(&member);
  }
  if (apart_because_ == nullptr) {
    if (Attempt{*this, selected, request}.run()) return;
    apart_because_ = "the strategies' buffers do not fit together";
    cudaGetLastError();
  }
  if (!own.failure) Attempt{*this, {&own}, request}.run();
  if (selected.size() > 1 && !own.waiting.empty())
    own.waiting.back().facts.notes[Note::out_of_turn] = apart_because_;
}

}  // namespace allocbench::detail
