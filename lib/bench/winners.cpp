#include "winners.hpp"

#include <algorithm>
#include <cctype>
#include <sstream>

#include "timing/result.hpp"
#include "units.hpp"

namespace allocbench::detail {
namespace {

template <class Item, class Matches>
Item& find_or_add(std::vector<Item>& items, const Matches& matches, Item fresh) {
  const auto found = std::find_if(items.rbegin(), items.rend(), matches);
  return found != items.rend() ? *found : items.emplace_back(std::move(fresh));
}

bool is_word(const std::string& part) {
  return !part.empty() && std::isalpha(static_cast<unsigned char>(part.front())) != 0 &&
         part.find(':') == std::string::npos;
}

}  // namespace

void Winners::add(const std::string& name, const Facts& facts, double nanoseconds, double noise) {
  std::vector<std::string> parts;
  std::istringstream text{name};
  for (std::string part; std::getline(text, part, '/');) parts.push_back(part);
  if (parts.size() < 4) return;
  const std::string& strategy_name = parts[parts.size() - 2];
  const std::string& family = parts[parts.size() - 4];
  // The timer's rows check the instrument: they are not ways to do one thing.
  if (!is_word(strategy_name) || family == "timer") return;
  // These are the limits of the others, and do not do their job.
  if ((family == "layout" && strategy_name == "memcpy") ||
      (family == "transfer" && strategy_name == "link"))
    return;

  const std::size_t path_length = name.size() - strategy_name.size() - parts.back().size() - 2;
  const std::string group_name = name.substr(0, path_length) + ' ' + parts.back();
  Group& group = find_or_add(
      groups_,
      [&](const Group& other) { return other.name == group_name && other.clock == facts.clock; },
      Group{group_name, facts.clock});
  group.is_doubtful |= facts.has(Note::shared_gpu) || facts.has(Note::instrumented);
  Strategy& strategy = find_or_add(
      group.strategies, [&](const Strategy& other) { return other.name == strategy_name; },
      Strategy{strategy_name});
  strategy.sum_ns += nanoseconds;
  strategy.repetitions += 1;
  strategy.noise = std::max(strategy.noise, noise);
}

std::string Winners::verdict(Group group) {
  std::vector<Strategy>& ranked = group.strategies;
  std::sort(ranked.begin(), ranked.end(), [](const Strategy& a, const Strategy& b) {
    return std::pair{a.time(), a.name} < std::pair{b.time(), b.name};
  });
  const Strategy& best = ranked.front();
  // Rows that run one after another drift apart by this much, whatever their noise.
  // The Python's report has this margin too: tests/bench/figures.txt holds the cases for both.
  const double drift = is_paced_by_host(group.clock) ? 0.1 : 0.05;
  std::string text = best.name + " (" + time_text(best.time()) + ")";
  const char* joint = ", tied with ";
  const Strategy* beaten = nullptr;
  for (auto other = ranked.begin() + 1; other != ranked.end(); ++other) {
    if (other->time() <= best.time() * (1 + std::max({drift, best.noise, other->noise}))) {
      text += std::exchange(joint, ", ") + other->name;
    } else if (beaten == nullptr) {
      beaten = &*other;
    }
  }
  if (beaten != nullptr)
    text += "; " + three_digits(beaten->time() / best.time()) + "x as fast as " + beaten->name;
  return group.is_doubtful ? text + " (doubtful: see the notes)" : text;
}

std::vector<Winners::Finding> Winners::findings() const {
  std::vector<Finding> all;
  for (const Group& group : groups_) {
    if (group.strategies.size() > 1) all.push_back({group.name, verdict(group)});
  }
  return all;
}

}  // namespace allocbench::detail
