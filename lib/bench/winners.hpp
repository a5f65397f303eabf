#pragma once

#include <string>
#include <vector>

#include "timing/facts.hpp"

namespace allocbench::detail {

/// Ranks the strategies of rows named family/case/strategy/size that differ in nothing else.
class Winners {
 public:
  struct Finding {
    std::string group;    ///< Such as "create/zeros 2048x2048".
    std::string verdict;  ///< Such as "pool (6.36 µs); 1.18x as fast as malloc_async".
  };

  /// One repetition. `name` has no suffix of Google Benchmark's.
  void add(const std::string& name, const Facts& facts, double nanoseconds, double noise);
  /// For the groups that have rivals, in the order in which they ran.
  std::vector<Finding> findings() const;

 private:
  struct Strategy {
    std::string name;
    double sum_ns = 0;
    double repetitions = 0;
    double noise = 0;
    double time() const { return sum_ns / repetitions; }
  };
  struct Group {
    std::string name;
    Clock clock;
    std::vector<Strategy> strategies{};
    bool is_doubtful = false;
  };

  static std::string verdict(Group group);

  std::vector<Group> groups_;
};

}  // namespace allocbench::detail
