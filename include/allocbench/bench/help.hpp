#pragma once

#include <string>

namespace allocbench {

/// Lists a family of rows in --help, with a line on what it measures.
void describe_family(const std::string& name, const std::string& summary);

}  // namespace allocbench
