#pragma once

#include <cstddef>
#include <string>
#include <string_view>

#include <iconv.h>

#include "message.hpp"

namespace allocbench::trace_detail {

/// Owns a conversion between two of iconv's encodings.
class Converter {
 public:
  Converter(const char* to, const char* from) : handle_(iconv_open(to, from)) {
    if (handle_ != reinterpret_cast<iconv_t>(-1)) return;
    throw InputError(std::string{"this system's iconv cannot read "} + from +
                     "; save the log as UTF-8");
  }
  ~Converter() { iconv_close(handle_); }
  Converter(const Converter&) = delete;
  Converter& operator=(const Converter&) = delete;

  /// Takes characters off `text` until one is invalid, incomplete or too much for the `room` bytes
  /// at `to`. Returns the number of bytes written.
  std::size_t convert(std::string_view& text, char* to, std::size_t room) {
    char* from = const_cast<char*>(text.data());
    std::size_t unread = text.size();
    std::size_t unused = room;
    iconv(handle_, &from, &unread, &to, &unused);
    text.remove_prefix(text.size() - unread);
    return room - unused;
  }

 private:
  iconv_t handle_;
};

}  // namespace allocbench::trace_detail
