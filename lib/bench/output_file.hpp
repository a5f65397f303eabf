#pragma once

#include <filesystem>
#include <string>

namespace allocbench::detail {

/// The --benchmark_out file, which may be someone's baseline. Results go to a file beside it, and
/// replace it only at `commit`. Devices and pipes are written directly.
class OutputFile {
 public:
  /// Throws std::invalid_argument if it cannot be written.
  explicit OutputFile(const std::string& path);
  ~OutputFile();
  OutputFile(const OutputFile&) = delete;
  OutputFile& operator=(const OutputFile&) = delete;

  std::string path_to_write() const { return (draft_.empty() ? target_ : draft_).string(); }
  void commit();

 private:
  std::filesystem::path target_;
  std::filesystem::path draft_;
};

}  // namespace allocbench::detail
