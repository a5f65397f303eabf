#include <atomic>
#include <deque>
#include <future>
#include <thread>

#include "player.hpp"

namespace allocbench::suite {
namespace {

constexpr std::size_t live = 16;
constexpr std::size_t steps = 1000;
constexpr std::size_t max_bytes = std::size_t{256} << 10;

/// Threads that are started untimed, and all let go at once.
class Race {
 public:
  Race() = default;
  ~Race() { state_ = State::cancelled; }  // The futures then wait for their threads.
  Race(const Race&) = delete;
  Race& operator=(const Race&) = delete;

  void line_up(std::size_t threads, Device device, const std::function<void(std::size_t)>& work) {
    state_ = State::cancelled;
    runners_.clear();
    state_ = State::waiting;
    ready_ = 0;
    finished_ = 0;
    for (std::size_t i = 0; i < threads; ++i) {
      runners_.push_back(
          std::async(std::launch::async, [this, i, device, work] { compete(i, device, work); }));
    }
    while (ready_ != threads) std::this_thread::yield();
  }

  void run() {
    state_ = State::running;
    while (finished_ != runners_.size()) std::this_thread::yield();
    if (!failed_) return;
    for (auto& runner : runners_) runner.get();
  }

 private:
  enum class State { waiting, running, cancelled };

  void compete(std::size_t index, Device device, const std::function<void(std::size_t)>& work) {
    // A thread's first CUDA call is slow, and is no part of an allocator's cost.
    detail::warn_if_throws("starting a thread", [&] { device.make_current(); });
    ++ready_;
    while (state_ == State::waiting) std::this_thread::yield();
    try {
      if (state_ == State::running) work(index);
    } catch (...) {
      failed_ = true;
      ++finished_;
      throw;
    }
    ++finished_;
  }

  std::atomic<State> state_{State::waiting};
  std::atomic<std::size_t> ready_{0};
  std::atomic<std::size_t> finished_{0};
  std::atomic<bool> failed_{false};
  std::vector<std::future<void>> runners_;
};

/// Each thread churns a few blocks on a stream of its own. The time is the wall time over all
/// threads' pairs, so it stays level where an allocator neither gains nor loses by threads.
Workload threads_workload(Row& row, const AllocatorEntry& entry, std::size_t threads) {
  auto& scripts = row.make<std::vector<Script>>();
  for (std::size_t thread = 0; thread < threads; ++thread) {
    Script& script = scripts.emplace_back(fill_slots(live, max_bytes, thread));
    const Script churn = churn_steps(live, steps, max_bytes, thread);
    script.insert(script.end(), churn.begin(), churn.end());
    for (std::size_t slot = 0; slot < live; ++slot) script.push_back(release(slot, thread));
  }
  // For the footprint, one thread plays them all in turns.
  Script in_turns;
  constexpr std::size_t turn = 32;
  for (std::size_t start = 0; start < scripts.front().size(); start += turn) {
    for (std::size_t thread = 0; thread < threads; ++thread) {
      for (TraceEvent event :
           Scene{scripts[thread], start, std::min(turn, scripts[thread].size() - start)}) {
        event.slot += static_cast<std::uint32_t>(thread * live);
        in_turns.push_back(event);
      }
    }
  }
  auto& target = row.make<GpuTarget>(row, entry, std::vector<Scene>{in_turns});
  auto& players = row.make<std::deque<Player<GpuTarget>>>();
  while (players.size() < threads) players.emplace_back(target, live);
  auto& race = row.make<Race>();

  Workload workload{[&race] { race.run(); }};
  workload.setup = [=, &race, &players, &scripts, device = row.device()] {
    race.line_up(threads, device,
                 [&](std::size_t thread) { players[thread].play(scripts[thread]); });
  };
  workload.items = threads * (live + steps);
  workload.other_streams = target.other_streams();
  workload.gated = false;
  Player<GpuTarget>{target, threads * live}.survey({in_turns}, workload);
  report_latency(workload, [&](Series& calls) {
    race.line_up(threads, row.device(), [&](std::size_t thread) {
      thread == 0 ? players[thread].time_calls(scripts[thread], calls)
                  : players[thread].play(scripts[thread]);
    });
    race.run();
  });
  return workload;
}

}  // namespace

void register_alloc_threads(const Family& family) {
  for (const std::size_t threads : {1, 2, 4, 8}) {
    for (const AllocatorEntry& entry : family.allocators()) {
      family.add("threads", entry.name, std::to_string(threads),
                 [=](Row& row) { return threads_workload(row, entry, threads); });
    }
  }
}

}  // namespace allocbench::suite
