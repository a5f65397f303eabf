#pragma once

#include <set>
#include <string>
#include <vector>

namespace allocbench::detail {

/// Knows which row is running, and shows it on standard error if that is a terminal.
class Progress {
 public:
  /// With rows in a random order, only the count means anything.
  Progress(std::vector<std::string> names, bool in_order);
  void show_next();
  void finished(const std::string& name);
  void hide() const;

 private:
  std::vector<std::string> names_;
  std::set<std::string> finished_;
  std::size_t next_ = 0;
  bool in_order_;
  bool on_terminal_;
};

}  // namespace allocbench::detail
