#pragma once

#include <cstddef>
#include <deque>
#include <filesystem>
#include <string>

namespace allocbench::detail {

/// Moves this thread to a CPU, if it may run there. Its affinity is as it was when this returns, so
/// it stays free to leave, and so are the threads that it starts.
void move_to_cpu(int cpu) noexcept;

/// Equal for CPUs that are built alike and have the same memory: those of one NUMA node, but for a
/// hybrid's smaller cores. `folder` is one CPU's, under /sys/devices/system/cpu.
std::string kind_of_cpu(const std::filesystem::path& folder);

/// How long this thread has been ready to run with no CPU free for it, other than between a
/// tour's stops. Zero if Linux does not say.
double waited_for_cpu_ns();

/// Takes a thread round the CPUs that it may use, of the kind that it starts on.
///
/// A CPU's speed depends on what its sibling thread is doing, which may be another machine's work,
/// and changes from moment to moment. Samples from many CPUs average that out.
class CpuTour {
 public:
  CpuTour();

  /// The CPUs that are still on the tour.
  std::size_t size() const noexcept { return cpus_.size(); }
  /// To the next CPU, which takes some milliseconds. One that another thread is using is struck
  /// off, and several in a row end the tour where it was.
  void move_on();

 private:
  std::deque<int> cpus_;  ///< The next is first.
};

}  // namespace allocbench::detail
