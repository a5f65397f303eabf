#pragma once

#include <cerrno>
#include <cstddef>
#include <cstdint>
#include <stdexcept>
#include <string>
#include <system_error>
#include <utility>

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

namespace allocbench {

/// A file cannot be opened, read or written, or is too short. The message names it.
class FileError : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
  FileError(const std::string& action, int code)
      : runtime_error(action + ": " + std::generic_category().message(code)), code_(code) {}

  /// The errno behind it, or zero.
  int code() const noexcept { return code_; }

 private:
  int code_ = 0;
};

/// A regular file, which any number of threads may use at once.
class File {
 public:
  /// For reading. Without O_NONBLOCK, opening a named pipe would wait for a writer instead of being
  /// refused.
  explicit File(const std::string& path) : name_(path) {
    adopt(open(path.c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK));
  }
  /// A file that you have open. `descriptor` stays yours; `name` is for messages.
  File(int descriptor, std::string name) : name_(std::move(name)) {
    adopt(fcntl(descriptor, F_DUPFD_CLOEXEC, 0));
  }
  ~File() { close(descriptor_); }
  File(const File&) = delete;
  File& operator=(const File&) = delete;

  const std::string& name() const noexcept { return name_; }

  std::uint64_t size() const {
    struct stat status{};
    if (fstat(descriptor_, &status) != 0) fail(errno);
    return static_cast<std::uint64_t>(status.st_size);
  }

  /// Reads exactly these bytes, or throws.
  void read(void* to, std::uint64_t offset, std::size_t bytes) const {
    for (std::size_t done = 0; done < bytes;) {
      const ssize_t got = pread(descriptor_, static_cast<char*>(to) + done, bytes - done,
                                static_cast<off_t>(offset + done));
      if (got == 0) refuse_range(offset, bytes);
      if (got < 0 && errno != EINTR) fail(errno);
      if (got > 0) done += static_cast<std::size_t>(got);
    }
  }

  /// Claims the disk's space for a range, where the file system can, which makes writing it
  /// quicker.
  void reserve(std::uint64_t offset, std::uint64_t bytes) const {
    while (fallocate(descriptor_, 0, static_cast<off_t>(offset), static_cast<off_t>(bytes)) != 0) {
      if (errno == EOPNOTSUPP || errno == ENOSYS || errno == EINVAL) return;
      if (errno != EINTR) fail(errno, "write");
    }
  }

  /// Writes exactly these bytes, or throws. It takes a descriptor that is open for writing.
  void write(const void* from, std::uint64_t offset, std::size_t bytes) const {
    for (std::size_t done = 0; done < bytes;) {
      const ssize_t put = pwrite(descriptor_, static_cast<const char*>(from) + done, bytes - done,
                                 static_cast<off_t>(offset + done));
      if (put < 0 && errno != EINTR) fail(errno, "write");
      if (put > 0) done += static_cast<std::size_t>(put);
    }
  }

  [[noreturn]] void refuse_range(std::uint64_t offset, std::size_t bytes) const {
    throw FileError("cannot read " + std::to_string(bytes) + " bytes at offset " +
                    std::to_string(offset) + " of " + name_ + ": it now has only " +
                    std::to_string(size()) + " bytes");
  }

 private:
  void adopt(int descriptor) {
    if (descriptor < 0) fail(errno);
    struct stat status{};
    if (fstat(descriptor, &status) != 0 || !S_ISREG(status.st_mode)) {
      close(descriptor);
      throw FileError("cannot read " + name_ + ": it is not a regular file");
    }
    descriptor_ = descriptor;
  }

  [[noreturn]] void fail(int code, const std::string& verb = "read") const {
    throw FileError("cannot " + verb + " " + name_, code);
  }

  std::string name_;
  int descriptor_ = -1;
};

}  // namespace allocbench
