#pragma once

#include <string>

namespace allocbench::detail {

/// What --help prints of the families that have been described. Empty if there are none.
std::string families_help();

}  // namespace allocbench::detail
