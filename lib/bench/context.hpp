#pragma once

#include <map>
#include <string>

namespace allocbench::detail {

using RunContext = std::map<std::string, std::string>;

/// The GPU, the link and the options, as they go into the output's context.
RunContext describe_run();

}  // namespace allocbench::detail
