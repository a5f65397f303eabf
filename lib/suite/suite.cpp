#include <algorithm>
#include <stdexcept>

#include <allocbench/bench/help.hpp>
#include <allocbench/suite/built_in.hpp>
#include <allocbench/suite/family.hpp>

namespace allocbench {
namespace {

/// So that a family's line in --help fits a terminal.
constexpr std::size_t max_summary = 70;

template <class Entries>
auto find_named(Entries& entries, const std::string& name) {
  return std::find_if(entries.begin(), entries.end(),
                      [&](const auto& entry) { return entry.name == name; });
}

template <class Named>
Named& append(std::vector<Named>& entries, Named entry) {
  if (entry.name.empty() || as_name(entry.name) != entry.name) {
    throw std::invalid_argument(
        "'" + entry.name +
        "' cannot be part of a row's name: use letters, digits, '.', '_' and '-'");
  }
  if (const auto earlier = find_named(entries, entry.name); earlier != entries.end())
    entries.erase(earlier);
  return entries.emplace_back(std::move(entry));
}

void check_family(const std::vector<FamilyEntry>& families, const std::string& wanted) {
  if (find_named(families, wanted) != families.end()) return;
  std::string known;
  for (const FamilyEntry& family : families) known += " " + family.name;
  throw std::invalid_argument("there is no family '" + wanted + "'; choose from" + known);
}

}  // namespace

Suite::Suite() {
  built_in::add_families(*this);
  built_in::add_allocators(*this);
  built_in::add_routes(*this);
}

AllocatorEntry& Suite::add(AllocatorEntry entry) { return append(allocators_, std::move(entry)); }

RouteEntry& Suite::add(RouteEntry entry) {
  if (!entry.applies) entry.applies = [](MemoryKind /*to*/, MemoryKind /*from*/) { return true; };
  return append(routes_, std::move(entry));
}

RouteEntry& Suite::add_copy_route(const std::string& name,
                                  const std::function<void(Bytes, ConstBytes, StreamRef)>& copy,
                                  KindFilter applies) {
  return add(RouteEntry{name, std::move(applies),
                        [copy](Row& row, Bytes /*to*/, Bytes /*from*/) -> CopyFunction {
                          return [copy, stream = StreamRef{row.stream()}](
                                     Bytes to, ConstBytes from) { copy(to, from, stream); };
                        },
                        /*in_batches=*/true});
}

FamilyEntry& Suite::add_family(const std::string& name, const std::string& summary,
                               std::function<void(const Family&)> register_rows) {
  if (summary.size() > max_summary || summary.find('\n') != std::string::npos) {
    throw std::invalid_argument("the summary of family '" + name +
                                "' must be one line of at most " + std::to_string(max_summary) +
                                " characters");
  }
  if (!register_rows) throw std::invalid_argument("family '" + name + "' needs a function");
  return append(families_, FamilyEntry{name, summary, std::move(register_rows)});
}

void Suite::register_families(const Selection& selection) const {
  const std::vector<std::string>& wanted = selection.families;
  for (const std::string& name : wanted) check_family(families_, name);
  std::vector<Size> sizes;
  if (!selection.sizes.empty()) sizes = Size::parse_list(selection.sizes);
  if (!options().sizes.empty()) sizes = options().sizes;
  std::string prefix = selection.prefix;
  if (!prefix.empty() && prefix.back() != '/') prefix += '/';
  for (const FamilyEntry& family : families_) {
    if (!wanted.empty() && std::find(wanted.begin(), wanted.end(), family.name) == wanted.end())
      continue;
    describe_family(prefix + family.name, family.summary);
    family.register_rows({*this, prefix + family.name, sizes});
  }
}

}  // namespace allocbench
