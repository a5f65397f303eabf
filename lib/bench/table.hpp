#pragma once

#include <memory>
#include <ostream>
#include <string>
#include <vector>

#include "context.hpp"
#include "output.hpp"

namespace allocbench::detail {

struct TableSettings {
  RunContext context;
  std::vector<std::string> names;    ///< Of the rows to come.
  std::vector<std::string> command;  ///< As it was typed.
  std::string saved_to;              ///< The JSON file that the run writes, if any.
};

/// The results for a person at a terminal: a table within 120 columns, who wins where in each
/// group, and a command to try next.
std::unique_ptr<Output> make_table(TableSettings settings, std::ostream& screen);

}  // namespace allocbench::detail
