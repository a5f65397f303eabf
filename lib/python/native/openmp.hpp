#pragma once

#include <algorithm>
#include <array>
#include <exception>
#include <fstream>
#include <functional>
#include <sstream>
#include <string>

#include <dlfcn.h>
#include <pthread.h>
#include <sys/stat.h>
#include <time.h>  // NOLINT(modernize-deprecated-headers): it has POSIX's clocks

#include <allocbench/system/limits.hpp>
#include <allocbench/system/per_process.hpp>
#include <allocbench/transfer/detail/copy_team.hpp>

// After a parallel operation, PyTorch's OpenMP threads spin on every CPU for some milliseconds. Our
// workers would have to fight them for the CPUs, so a copy that finds them spinning uses them.

namespace allocbench::python {

/// The OpenMP threads that belong to the calling thread.
class OpenMpThreads {
 public:
  /// Calls `copy`, whose work goes to `team`.
  static void lend_to(detail::CopyTeam& team, const std::function<void()>& copy) {
    thread_local OpenMpThreads threads;
    if (!threads.would_crowd(team) || !threads.are_spinning()) return copy();
    detail::CopyTeam::BorrowedThreads borrowed{team};
    std::exception_ptr error;
    threads.on_each([&](int index) {
      if (index != 0) return borrowed.serve(static_cast<unsigned>(index) - 1);
      try {
        copy();
      } catch (...) {
        error = std::current_exception();
      }
      borrowed.dismiss();
    });
    if (error) std::rethrow_exception(error);
  }

 private:
  /// In a forked child, OpenMP waits for ever for the threads that the parent had. The kernel is
  /// asked, since the fork may have come before this module was loaded.
  struct Origin {
    Origin() {
      constexpr unsigned forked_without_exec = 0x40;  // PF_FORKNOEXEC
      std::string status;
      std::getline(std::ifstream{"/proc/self/stat"}, status, '\0');
      std::istringstream fields{status.substr(status.rfind(')') + 1)};
      std::string skipped;
      for (int field = 3; field < 9; ++field) fields >> skipped;
      unsigned flags = 0;  // A sandbox may give none.
      may_be_forked = !(fields >> flags) || flags == 0 || (flags & forked_without_exec) != 0;
    }
    bool may_be_forked;
  };

  /// Null unless the program has loaded the library.
  template <class Function>
  Function* find(const char* name) const noexcept {
    return reinterpret_cast<Function*>(library_ != nullptr ? dlsym(library_, name) : nullptr);
  }

  /// With the usual number of threads, as any other would end some of them, or start more.
  void on_each(const std::function<void(int index)>& work) const {
    std::function<void()> task = [&, this] { work(own_index_()); };
    parallel_([](void* shared) { (*static_cast<decltype(task)*>(shared))(); }, &task, 0, 0);
  }

  static nlink_t threads_in_process() noexcept {
    struct stat tasks{};
    return stat("/proc/self/task", &tasks) == 0 ? tasks.st_nlink : 0;
  }

  /// And whether they are enough to stand in for it.
  bool would_crowd(const detail::CopyTeam& team) const noexcept {
    if (parallel_ == nullptr || end_threads_ == nullptr || team.threads() == 1) return false;
    const auto threads = static_cast<unsigned>(count_());
    return threads > 1 && 2 * threads >= team.threads() && threads + team.threads() > cpus_;
  }

  bool are_spinning() {
    if (watched_ == 0) look_for_threads();
    const auto is_running = [this](clockid_t clock) {
      timespec first{};
      timespec second{};
      if (clock_gettime(clock, &first) != 0) watched_ = 0;  // It has ended.
      return clock_gettime(clock, &second) == 0 && first.tv_nsec != second.tv_nsec;
    };
    return watched_ != 0 && std::all_of(clocks_.begin(), clocks_.begin() + watched_, is_running);
  }

  /// Only a parallel region shows them, and it starts them if there were none. Those are ended
  /// again, since OpenMP hangs in a child that is forked while it has threads.
  void look_for_threads() {
    if (detail::per_process<Origin>().may_be_forked) return;
    const nlink_t before = threads_in_process();
    const int others = count_() - 1;
    fewest_without_ = std::min(fewest_without_, before);
    if (before < fewest_without_ + others) return;
    const int watched = std::min(others, static_cast<int>(clocks_.size()));
    on_each([&, this](int index) {
      if (index != 0 && index <= watched)
        pthread_getcpuclockid(pthread_self(), &clocks_[index - 1]);
    });
    if (threads_in_process() <= before) {
      watched_ = watched;
      fewest_without_ = 0;
    } else {
      end_threads_(/*omp_pause_soft*/ 1);
      fewest_without_ = before;
    }
  }

  void* library_ = dlopen("libgomp.so.1", RTLD_LAZY | RTLD_NOLOAD);
  using Parallel = void(void (*task)(void*), void* shared, unsigned threads, unsigned flags);
  Parallel* parallel_ = find<Parallel>("GOMP_parallel");
  int (*own_index_)() = find<int()>("omp_get_thread_num");
  int (*count_)() = find<int()>("omp_get_max_threads");
  int (*end_threads_)(int) = find<int(int)>("omp_pause_resource_all");
  unsigned cpus_ = detail::usable_cpus();
  /// Of a few of the threads, as CPU time: it moves only while a thread runs.
  std::array<clockid_t, 4> clocks_{};
  int watched_ = 0;
  /// How few threads the process has had since it was last found to have none of these.
  nlink_t fewest_without_ = 0;
};

}  // namespace allocbench::python
