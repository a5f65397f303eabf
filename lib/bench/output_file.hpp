#pragma once

#include <filesystem>
#include <fstream>
#include <sstream>
#include <string>
#include <vector>

namespace allocbench::detail {

/// The --benchmark_out file, which may be someone's baseline. Results stay in memory until `commit`
/// puts them on the disk and replaces the file in one step, so a run that is cut short leaves
/// nothing behind. Devices and pipes are written as the run goes.
class OutputFile {
 public:
  /// Throws std::invalid_argument if it cannot be written, or is one of `inputs`.
  OutputFile(const std::string& path, const std::vector<std::string>& inputs);

  std::ostream& stream() noexcept;
  /// Throws std::runtime_error if anything could not be written.
  void commit();

 private:
  std::string path_;
  std::filesystem::path target_;
  std::ofstream direct_;
  std::ostringstream held_;
};

}  // namespace allocbench::detail
