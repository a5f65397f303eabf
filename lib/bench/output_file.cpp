#include "output_file.hpp"

#include <cerrno>
#include <csignal>
#include <stdexcept>
#include <system_error>

#include <unistd.h>

#include "text/text.hpp"

namespace allocbench::detail {
namespace {

namespace fs = std::filesystem;

/// Puts off the signals that ask a program to end, while a draft exists.
class Uninterrupted {
 public:
  Uninterrupted() {
    pending = 0;
    struct sigaction note = {};
    note.sa_handler = [](int signal) { pending = signal; };
    note.sa_flags = SA_RESTART;
    for (auto& [signal, before] : handlers_) sigaction(signal, &note, &before);
  }
  ~Uninterrupted() {
    for (auto& [signal, before] : handlers_) sigaction(signal, &before, nullptr);
    if (pending != 0) std::raise(pending);
  }
  Uninterrupted(const Uninterrupted&) = delete;
  Uninterrupted& operator=(const Uninterrupted&) = delete;

 private:
  static inline volatile std::sig_atomic_t pending = 0;
  std::pair<int, struct sigaction> handlers_[4] = {
      {SIGINT, {}}, {SIGTERM, {}}, {SIGHUP, {}}, {SIGQUIT, {}}};
};

/// What a chain of links ends in, whether or not that exists.
fs::path link_target(fs::path path) {
  while (fs::is_symlink(path)) path = path.parent_path() / fs::read_symlink(path);
  return path;
}

}  // namespace

OutputFile::OutputFile(const std::string& path, const std::vector<std::string>& inputs)
    : path_(path) {
  const auto refuse = [&](int code) {
    throw std::invalid_argument("--benchmark_out: cannot write " + in_quotes(path) + ": " +
                                std::generic_category().message(code));
  };
  std::error_code error;
  const fs::file_status status = fs::status(path, error);
  if (!fs::status_known(status)) refuse(error.value());
  if (fs::is_directory(status)) refuse(EISDIR);
  for (const std::string& input : inputs) {
    if (!fs::is_regular_file(status) || !fs::equivalent(path, input, error)) continue;
    throw std::invalid_argument("--benchmark_out: " + in_quotes(path) +
                                " is also a --trace, which the results would overwrite");
  }
  if (fs::exists(status)) {
    if (access(path.c_str(), W_OK) != 0) refuse(errno);
    const bool is_descriptor = path.rfind("/dev/std", 0) == 0 || path.rfind("/dev/fd/", 0) == 0;
    if (!fs::is_regular_file(status) || is_descriptor) {
      direct_.open(path);
      if (!direct_) refuse(errno);
      return;
    }
  }
  target_ = fs::absolute(link_target(path));
  const Uninterrupted guard;
  if (!std::ofstream{draft_path()}) refuse(errno);
  fs::remove(draft_path());
}

fs::path OutputFile::draft_path() const {
  return target_.string() + "." + std::to_string(getpid()) + ".partial";
}

std::ostream& OutputFile::stream() noexcept {
  return target_.empty() ? static_cast<std::ostream&>(direct_) : held_;
}

void OutputFile::commit() {
  const auto refuse = [&] {
    throw std::runtime_error("--benchmark_out: writing " + in_quotes(path_) +
                             " failed; is the disk full?");
  };
  if (target_.empty()) {
    if (!direct_.flush()) refuse();
    return;
  }
  const Uninterrupted guard;
  std::error_code ignored;
  std::ofstream draft{draft_path()};
  if (const fs::file_status status = fs::status(target_, ignored); fs::exists(status))
    fs::permissions(draft_path(), status.permissions(), ignored);
  draft << held_.str();
  draft.close();
  if (!draft) {
    fs::remove(draft_path(), ignored);
    refuse();
  }
  // If this fails, the error names the draft, which stays.
  fs::rename(draft_path(), target_);
}

}  // namespace allocbench::detail
