#include "progress.hpp"

#include <iostream>

#include <unistd.h>

#include "session.hpp"
#include "text/text.hpp"

namespace allocbench::detail {

Progress::Progress(std::vector<std::string> names, bool in_order)
    : names_(std::move(names)), in_order_(in_order), on_terminal_(isatty(STDERR_FILENO) != 0) {}

void Progress::show_next() {
  while (next_ < names_.size() && finished_.count(names_[next_]) != 0) ++next_;
  if (next_ == names_.size()) return;
  const std::string name = in_order_ ? names_[next_] : "";
  session().running_name = name;
  if (!on_terminal_) return;
  std::cerr << "\r\x1B[K[" << finished_.size() + 1 << '/' << names_.size() << "] "
            << printable(name.substr(0, 64)) << std::flush;
}

void Progress::finished(const std::string& name) { finished_.insert(name); }

void Progress::hide() const {
  if (on_terminal_) std::cerr << "\r\x1B[K" << std::flush;
}

}  // namespace allocbench::detail
