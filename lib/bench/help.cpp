#include "help.hpp"

#include <algorithm>
#include <utility>
#include <vector>

#include <allocbench/bench/help.hpp>

#include "text.hpp"

namespace allocbench {
namespace {

std::vector<std::pair<std::string, std::string>> families;

}  // namespace

void describe_family(const std::string& name, const std::string& summary) {
  families.emplace_back(name, summary);
}

std::string detail::families_help() { return {}; }

}  // namespace allocbench
