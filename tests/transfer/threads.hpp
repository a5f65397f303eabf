#pragma once

#include <filesystem>
#include <set>

namespace support {

inline std::set<std::filesystem::path> threads_of_this_process() {
  return {std::filesystem::directory_iterator{"/proc/self/task"}, {}};
}

}  // namespace support
