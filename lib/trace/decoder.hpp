#pragma once

#include <cerrno>
#include <cstddef>
#include <string>
#include <string_view>

#include <iconv.h>

#include "message.hpp"

namespace allocbench::trace_detail {

/// Turns UTF-16 or UTF-32 into UTF-8, a chunk at a time.
class Decoder {
 public:
  /// `encoding` is one of iconv's names. Throws InputError if this system lacks it.
  explicit Decoder(const char* encoding)
      : encoding_(encoding), handle_(iconv_open("UTF-8", encoding)) {
    if (handle_ == reinterpret_cast<iconv_t>(-1)) refuse("this system's iconv cannot read ");
  }
  ~Decoder() { iconv_close(handle_); }
  Decoder(const Decoder&) = delete;
  Decoder& operator=(const Decoder&) = delete;

  /// The text, valid until the next call. A character that `chunk` leaves unfinished is kept for
  /// that call. Throws InputError for bytes that are no character.
  std::string_view decode(std::string_view chunk) {
    bytes_ += chunk;
    text_.resize(2 * bytes_.size());
    char* from = bytes_.data();
    char* to = text_.data();
    std::size_t unread = bytes_.size();
    std::size_t unused = text_.size();
    const std::size_t result = iconv(handle_, &from, &unread, &to, &unused);
    if (result == static_cast<std::size_t>(-1) && errno != EINVAL) refuse("the file is not valid ");
    bytes_.erase(0, bytes_.size() - unread);
    return {text_.data(), text_.size() - unused};
  }

 private:
  [[noreturn]] void refuse(const std::string& problem) const {
    throw InputError(problem + encoding_ + "; save the log as UTF-8");
  }

  const char* encoding_;
  iconv_t handle_;
  std::string bytes_;
  std::string text_;
};

}  // namespace allocbench::trace_detail
