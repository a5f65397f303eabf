#include <algorithm>
#include <stdexcept>

#include "family.hpp"

namespace allocbench {
namespace {

struct FamilyEntry {
  const char* name;
  void (*register_rows)(const suite::Family&);
};

constexpr FamilyEntry families[] = {
    {"create", suite::register_create},   {"fill", suite::register_fill},
    {"copy", suite::register_copy},       {"alloc", suite::register_alloc},
    {"batch", suite::register_batch},     {"strided", suite::register_strided},
    {"overlap", suite::register_overlap}, {"index", suite::register_index},
    {"replay", suite::register_replay},   {"timer", suite::register_timer},
};

template <class Entry>
Entry& append(std::vector<Entry>& entries, Entry entry) {
  if (entry.name.empty() || suite::as_name(entry.name) != entry.name) {
    throw std::invalid_argument(
        "'" + entry.name +
        "' cannot be part of a row's name: use letters, digits, '.', '_' and '-'");
  }
  if (std::any_of(entries.begin(), entries.end(),
                  [&](const Entry& other) { return other.name == entry.name; })) {
    throw std::invalid_argument("the suite already has a strategy named '" + entry.name + "'");
  }
  return entries.emplace_back(std::move(entry));
}

void check_family(const std::string& wanted) {
  std::string known;
  for (const FamilyEntry& family : families) {
    if (wanted == family.name) return;
    known += std::string{" "} + family.name;
  }
  throw std::invalid_argument("there is no family '" + wanted + "'; choose from" + known);
}

}  // namespace

std::string suite::as_name(std::string text) {
  constexpr std::string_view allowed =
      "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789._-";
  std::replace_if(
      text.begin(), text.end(), [&](char c) { return allowed.find(c) == std::string_view::npos; },
      '_');
  return text;
}

Suite::Suite() {
  suite::add_built_in_allocators(*this);
  suite::add_built_in_routes(*this);
}

AllocatorEntry& Suite::add(AllocatorEntry entry) { return append(allocators_, std::move(entry)); }

void Suite::add(RouteEntry entry) {
  if (!entry.applies) entry.applies = [](MemoryKind /*to*/, MemoryKind /*from*/) { return true; };
  append(routes_, std::move(entry));
}

void Suite::add_copy_route(const std::string& name,
                           const std::function<void(Bytes, ConstBytes, StreamRef)>& copy,
                           KindFilter applies) {
  add(RouteEntry{name, std::move(applies),
                 [copy](Row& row, Bytes /*to*/, Bytes /*from*/) -> CopyFunction {
                   return [copy, stream = StreamRef{row.stream()}](Bytes to, ConstBytes from) {
                     copy(to, from, stream);
                   };
                 },
                 /*in_batches=*/true});
}

void Suite::register_families(const Selection& selection) const {
  const std::vector<std::string>& wanted = selection.families;
  std::for_each(wanted.begin(), wanted.end(), check_family);
  std::vector<Size> sizes;
  if (!selection.sizes.empty()) sizes = Size::parse_list(selection.sizes);
  if (!options().sizes.empty()) sizes = options().sizes;
  std::string prefix = selection.prefix;
  if (!prefix.empty() && prefix.back() != '/') prefix += '/';
  for (const FamilyEntry& family : families) {
    if (!wanted.empty() && std::find(wanted.begin(), wanted.end(), family.name) == wanted.end())
      continue;
    family.register_rows({*this, prefix + family.name, sizes});
  }
}

}  // namespace allocbench
