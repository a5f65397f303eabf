#pragma once

#include <fstream>
#include <string>
#include <vector>

#include <link.h>
#include <sched.h>

#include <allocbench/system/limits.hpp>

// What Linux can tell about the surroundings of a measurement.

namespace allocbench::detail {

/// The paths of the shared libraries that this process has loaded.
inline std::vector<std::string> loaded_libraries() {
  std::vector<std::string> paths;
  dl_iterate_phdr(
      [](dl_phdr_info* library, std::size_t /*size*/, void* list) {
        static_cast<std::vector<std::string>*>(list)->emplace_back(library->dlpi_name);
        return 0;
      },
      &paths);
  return paths;
}

/// Moves this thread to a CPU, if it may run there. It stays free to leave, as do the threads that
/// it starts.
inline void move_to_cpu(int cpu) noexcept {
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

/// The kernel marks the mode in force with brackets.
inline std::string huge_page_mode() {
  std::ifstream file{"/sys/kernel/mm/transparent_hugepage/enabled"};
  for (std::string word; file >> word;) {
    if (word.front() == '[') return word.substr(1, word.size() - 2);
  }
  return "unknown";
}

/// Of the PCI device at an address in lower case. Negative if it is unknown.
inline int numa_node_of(const std::string& address) {
  return static_cast<int>(
      read_number("/sys/bus/pci/devices/" + address + "/numa_node").value_or(-1));
}

}  // namespace allocbench::detail
