#include "cpu_tour.hpp"

#include <chrono>
#include <fstream>
#include <map>
#include <system_error>

#include <sched.h>

#include <allocbench/system/scope_exit.hpp>

namespace allocbench::detail {
namespace {

const std::string& known_kind(int cpu) {
  thread_local std::map<int, std::string> kinds;
  const auto [entry, is_new] = kinds.try_emplace(cpu);
  if (is_new) entry->second = kind_of_cpu("/sys/devices/system/cpu/cpu" + std::to_string(cpu));
  return entry->second;
}

/// This thread's waits while it looked for a free CPU, which delayed no sample.
thread_local double waited_on_tours_ns = 0;

/// A hypervisor may wake an idle CPU on a core that is busy, and takes a tick to find it a better
/// one. Until then it runs up to half slower, as a program that stays where it is would not.
void wait_for_full_speed() noexcept {
  const auto now = std::chrono::steady_clock::now;
  for (const auto until = now() + std::chrono::milliseconds{4}; now() < until;) {
  }
}

/// Whether another thread keeps this CPU for long each time that it is offered. One that only
/// passes by does not. The scheduler may pass over a first offer.
bool is_in_use() noexcept {
  const auto now = std::chrono::steady_clock::now;
  for (int looks = 0; looks < 2; ++looks) {
    const auto late = now() + std::chrono::microseconds{500};
    for (int offers = 0; offers < 4 && now() < late; ++offers) sched_yield();
    if (now() < late) return false;
  }
  return true;
}

}  // namespace

void move_to_cpu(int cpu) noexcept {
  cpu_set_t allowed;
  if (cpu < 0 || cpu >= CPU_SETSIZE || cpu == sched_getcpu() ||
      sched_getaffinity(0, sizeof allowed, &allowed) != 0 || CPU_ISSET(cpu, &allowed) == 0) {
    return;
  }
  cpu_set_t only;
  CPU_ZERO(&only);
  CPU_SET(cpu, &only);
  sched_setaffinity(0, sizeof only, &only);
  sched_setaffinity(0, sizeof allowed, &allowed);
}

std::string kind_of_cpu(const std::filesystem::path& folder) {
  std::string kind;
  std::error_code missing;
  for (const auto& entry : std::filesystem::directory_iterator{folder, missing}) {
    if (const std::string name = entry.path().filename(); name.rfind("node", 0) == 0) kind = name;
  }
  for (const char* file : {"cache/index0/size", "cpu_capacity"}) {
    std::string word;
    std::ifstream{folder / file} >> word;
    kind += ' ' + word;
  }
  return kind;
}

double waited_for_cpu_ns() {
  double running_ns = 0;
  double waiting_ns = 0;
  std::ifstream{"/proc/thread-self/schedstat"} >> running_ns >> waiting_ns;
  return waiting_ns - waited_on_tours_ns;
}

CpuTour::CpuTour() {
  const int home = sched_getcpu();
  cpu_set_t allowed;
  if (home < 0 || sched_getaffinity(0, sizeof allowed, &allowed) != 0) return;
  for (int step = 1; step <= CPU_SETSIZE; ++step) {
    const int cpu = (home + step) % CPU_SETSIZE;
    if (CPU_ISSET(cpu, &allowed) != 0 && known_kind(cpu) == known_kind(home)) cpus_.push_back(cpu);
  }
}

void CpuTour::move_on() {
  constexpr int most_in_use = 4;  // Each costs some milliseconds.
  if (cpus_.size() < 2) return;
  const int from = sched_getcpu();
  const double waited_ns = waited_for_cpu_ns();
  const ScopeExit account{[&] { waited_on_tours_ns += waited_for_cpu_ns() - waited_ns; }};
  for (int tries = 0; tries < most_in_use && !cpus_.empty(); ++tries) {
    const int cpu = cpus_.front();
    cpus_.pop_front();
    move_to_cpu(cpu);
    if (is_in_use()) continue;
    cpus_.push_back(cpu);
    wait_for_full_speed();
    return;
  }
  cpus_.clear();
  move_to_cpu(from);
}

}  // namespace allocbench::detail
