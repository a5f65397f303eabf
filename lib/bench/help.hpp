#pragma once

#include <string>

namespace allocbench::detail {

/// What --help prints: the flags that apply to this program, and its families and sweeps. Register
/// its rows first.
std::string help_text(const std::string& program);

}  // namespace allocbench::detail
