#include "output_file.hpp"

#include <cerrno>
#include <fstream>
#include <stdexcept>
#include <system_error>
#include <utility>

#include <unistd.h>

#include "text.hpp"

namespace allocbench::detail {

namespace fs = std::filesystem;

OutputFile::OutputFile(const std::string& path) : target_(path) {
  const auto refuse = [&](int code) {
    throw std::invalid_argument("--benchmark_out: cannot write " + in_quotes(path) + ": " +
                                std::generic_category().message(code));
  };
  std::error_code ignored;
  const fs::file_status status = fs::status(target_, ignored);
  if (fs::is_directory(status)) refuse(EISDIR);
  if (fs::exists(status)) {
    if (access(path.c_str(), W_OK) != 0) refuse(errno);
    const bool is_descriptor = path.rfind("/dev/std", 0) == 0 || path.rfind("/dev/fd/", 0) == 0;
    if (!fs::is_regular_file(status) || is_descriptor) return;
    target_ = fs::canonical(target_);  // Replace what a link points to, not the link.
  }
  const fs::path draft = target_.string() + "." + std::to_string(getpid()) + ".partial";
  if (!std::ofstream{draft}) refuse(errno);
  draft_ = draft;
  if (fs::exists(status)) fs::permissions(draft_, status.permissions(), ignored);
}

OutputFile::~OutputFile() {
  std::error_code ignored;
  if (!draft_.empty()) fs::remove(draft_, ignored);
}

void OutputFile::commit() {
  // If this fails, the error names the draft, which stays.
  if (!draft_.empty()) fs::rename(std::exchange(draft_, {}), target_);
}

}  // namespace allocbench::detail
