#pragma once

#include <string>

#include "machine/machine.hpp"

namespace allocbench::detail {

/// The GPU, the link and the options, as they go into the output's context.
RunContext describe_run();

/// For --version.
std::string describe_versions();

/// For --list_gpus: every visible GPU's description, as JSON. It puts no work and no context on
/// any of them, and so leaves out the link. Throws if there is none.
std::string describe_gpus();

}  // namespace allocbench::detail
