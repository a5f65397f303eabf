#pragma once

#include <algorithm>
#include <atomic>
#include <cstddef>
#include <fstream>
#include <new>
#include <optional>
#include <string>
#include <tuple>
#include <vector>

#include <sched.h>
#include <unistd.h>

// How much of the machine this process may use: memory, CPUs and cache.

namespace allocbench::detail {

/// The number after the word `key` in a file, or the file's first word if `key` is empty.
inline std::optional<double> read_number(const std::string& path, const std::string& key = "") {
  std::ifstream file{path};
  for (std::string word; !key.empty() && word != key;) {
    if (!(file >> word)) return std::nullopt;
  }
  double value = 0;
  return file >> value ? std::optional<double>{value} : std::nullopt;
}

/// This process's control group and its ancestors, any of which may set a limit. `controller`
/// names the version 1 hierarchy to look in as well.
inline std::vector<std::string> control_groups(const std::string& controller) {
  std::vector<std::string> folders;
  std::ifstream file{"/proc/self/cgroup"};
  for (std::string line; std::getline(file, line);) {
    const std::size_t first = line.find(':');
    const std::size_t second = line.find(':', first + 1);
    if (second == std::string::npos) continue;
    const std::string controllers = "," + line.substr(first + 1, second - first - 1) + ",";
    const bool unified = controllers == ",,";
    if (!unified && controllers.find("," + controller + ",") == std::string::npos) continue;
    const std::string root = unified ? "/sys/fs/cgroup" : "/sys/fs/cgroup/" + controller;
    for (std::string path = line.substr(second + 1); path.size() > 1 && path.front() == '/';
         path.erase(path.rfind('/'))) {
      folders.push_back(root + path + "/");
    }
    folders.push_back(root + "/");
  }
  return folders;
}

/// What the control group in this folder lets its members add, if it has a limit. The kernel drops
/// page cache to make room.
inline std::optional<double> room_in_group(const std::string& group) {
  // Version 1 counts the descendants' cache only under the names that begin with "total_".
  for (const auto& [limit_file, usage_file, prefix] :
       {std::tuple{"memory.max", "memory.current", ""},
        std::tuple{"memory.limit_in_bytes", "memory.usage_in_bytes", "total_"}}) {
    const auto limit = read_number(group + limit_file);
    if (!limit) continue;
    double room = *limit - read_number(group + usage_file).value_or(0);
    for (const char* cache : {"inactive_file", "active_file"})
      room += read_number(group + "memory.stat", std::string{prefix} + cache).value_or(0);
    return room;
  }
  return std::nullopt;
}

/// Host memory that can still be touched without swapping or being killed.
inline std::size_t available_host_bytes() {
  double bytes = read_number("/proc/meminfo", "MemAvailable:").value_or(1e15) * 1024;
  for (const std::string& group : control_groups("memory"))
    bytes = std::min(bytes, room_in_group(group).value_or(bytes));
  return static_cast<std::size_t>(std::max(bytes, 0.0));
}

/// The size of the outermost data cache that `cpu` uses, from `cpus`, the kernel's folder of CPUs.
/// `third_level_bytes` stands in where that folder omits the cache, as a virtual machine's may.
inline std::size_t cache_bytes_of(const std::string& cpus, int cpu, std::size_t third_level_bytes) {
  double outermost = 0;
  std::size_t bytes = 0;
  for (int index = 0;; ++index) {
    const std::string cache =
        cpus + "/cpu" + std::to_string(cpu) + "/cache/index" + std::to_string(index) + "/";
    const auto level = read_number(cache + "level");
    if (!level) break;
    std::string type;
    std::ifstream{cache + "type"} >> type;
    if (type == "Instruction" || *level < outermost) continue;
    outermost = *level;
    std::size_t kibibytes = 0;
    std::ifstream{cache + "size"} >> kibibytes;
    bytes = kibibytes << 10;
  }
  return outermost >= 3 && bytes != 0 ? bytes : std::max(bytes, third_level_bytes);
}

/// Of the CPU that first asks, so that the answer never changes. Zero if unknown.
inline std::size_t last_level_cache_bytes() noexcept {
  // A static that a function initialises has a lock, which a forked child could inherit held.
  constexpr std::size_t unread = 1;
  static std::atomic<std::size_t> known{unread};
  std::size_t first = known;
  if (first != unread) return first;
  std::size_t bytes = 0;
  // The C library adds up all of a socket's caches on AMD, and knows of none on Arm.
#ifdef _SC_LEVEL3_CACHE_SIZE
  bytes = static_cast<std::size_t>(std::max(sysconf(_SC_LEVEL3_CACHE_SIZE), 0L));
#endif
  try {
    bytes = cache_bytes_of("/sys/devices/system/cpu", std::max(sched_getcpu(), 0), bytes);
  } catch (const std::bad_alloc&) {
    return bytes;
  }
  return known.compare_exchange_strong(first, bytes) ? bytes : first;
}

/// How many threads can run at once, under the CPU affinity and any quota.
inline unsigned usable_cpus() {
  cpu_set_t set;
  double cpus = sched_getaffinity(0, sizeof set, &set) == 0 ? CPU_COUNT(&set) : 1;
  for (const std::string& group : control_groups("cpu")) {
    double quota = read_number(group + "cpu.cfs_quota_us").value_or(0);
    double period = read_number(group + "cpu.cfs_period_us").value_or(0);
    if (quota <= 0) std::ifstream{group + "cpu.max"} >> quota >> period;
    if (quota > 0 && period > 0) cpus = std::min(cpus, quota / period);
  }
  return std::max(1U, static_cast<unsigned>(cpus));
}

}  // namespace allocbench::detail
