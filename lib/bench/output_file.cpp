#include "output_file.hpp"

#include <cerrno>
#include <csignal>
#include <random>
#include <stdexcept>
#include <system_error>

#include <fcntl.h>
#include <sys/stat.h>
#include <sys/xattr.h>
#include <unistd.h>

#include <allocbench/system/file.hpp>
#include <allocbench/system/scope_exit.hpp>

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
  std::pair<int, struct sigaction> handlers_[9] = {{SIGINT, {}},  {SIGTERM, {}}, {SIGHUP, {}},
                                                   {SIGQUIT, {}}, {SIGUSR1, {}}, {SIGUSR2, {}},
                                                   {SIGALRM, {}}, {SIGXCPU, {}}, {SIGXFSZ, {}}};
};

/// A file that is to take another's place. Where the file system allows, it has no name until it is
/// whole, so that even SIGKILL leaves nothing. Throws FileError.
class Draft {
 public:
  explicit Draft(const fs::path& target)
      : target_(target),
        name_(target.parent_path() / (".allocbench-" + std::to_string(std::random_device{}()))) {
    const mode_t mode = fs::exists(target) ? 0600 : 0666;
    if (fs::exists("/proc/self/fd"))
      descriptor_ = open(target.parent_path().c_str(), O_TMPFILE | O_WRONLY | O_CLOEXEC, mode);
    if (descriptor_ >= 0) return;
    descriptor_ = open(name_.c_str(), O_CREAT | O_EXCL | O_WRONLY | O_CLOEXEC, mode);
    check(descriptor_);
    has_name_ = true;
  }
  ~Draft() {
    close(descriptor_);
    if (has_name_) unlink(name_.c_str());
  }
  Draft(const Draft&) = delete;
  Draft& operator=(const Draft&) = delete;

  void replace_target(const std::string& content) {
    const File file{descriptor_, in_quotes(target_.string())};
    file.write(content.data(), 0, content.size());
    inherit_access();
    file.commit(Durability::disk);
    const std::string own = "/proc/self/fd/" + std::to_string(descriptor_);
    if (!has_name_)
      check(linkat(AT_FDCWD, own.c_str(), AT_FDCWD, name_.c_str(), AT_SYMLINK_FOLLOW));
    has_name_ = true;
    check(rename(name_.c_str(), target_.c_str()));
    const int folder = open(target_.parent_path().c_str(), O_RDONLY | O_CLOEXEC);
    if (folder < 0) return;  // One may be allowed to write in a folder, and not to read it.
    const ScopeExit closer{[folder] { close(folder); }};
    if (fsync(folder) != 0 && errno != EINVAL) check(-1);
  }

 private:
  void check(int status) const {
    const int code = errno;
    if (status < 0) throw FileError("cannot write " + in_quotes(target_.string()), code);
  }

  /// The target's owner, group and permissions. A group that it cannot keep gets no access.
  void inherit_access() const {
    struct stat old{};
    if (stat(target_.c_str(), &old) != 0) return;
    const bool has_group = fchown(descriptor_, old.st_uid, old.st_gid) == 0 ||
                           fchown(descriptor_, geteuid(), old.st_gid) == 0;
    const char* const acl = "system.posix_acl_access";
    std::vector<char> list(std::size_t{64} << 10);
    const ssize_t size = getxattr(target_.c_str(), acl, list.data(), list.size());
    if (size > 0)
      check(fsetxattr(descriptor_, acl, list.data(), static_cast<std::size_t>(size), 0));
    else
      fremovexattr(descriptor_, acl);
    fchmod(descriptor_, old.st_mode & (has_group ? 0777 : 0707));
  }

  Uninterrupted guard_;
  fs::path target_;
  fs::path name_;
  int descriptor_ = -1;
  bool has_name_ = false;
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
  try {
    const Draft trial{target_};
  } catch (const FileError& failure) {
    refuse(failure.code());
  }
}

std::ostream& OutputFile::stream() noexcept {
  return target_.empty() ? static_cast<std::ostream&>(direct_) : held_;
}

void OutputFile::commit() {
  if (!target_.empty()) return Draft{target_}.replace_target(held_.str());
  if (!direct_.flush()) {
    throw std::runtime_error("--benchmark_out: writing " + in_quotes(path_) +
                             " failed; is the disk full?");
  }
}

}  // namespace allocbench::detail
