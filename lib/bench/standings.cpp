#include "standings.hpp"

#include <algorithm>
#include <iterator>
#include <set>

#include "grid.hpp"
#include "text/text.hpp"
#include "text/units.hpp"

namespace allocbench::detail {
namespace {

constexpr std::size_t most_points = 50;  ///< A table of more is cut down to a sample.
constexpr std::size_t sampled_points = 20;
constexpr std::size_t most_listed = 4;  ///< Crossovers of an axis, and leaders in a crossover.

using Texts = std::vector<std::string>;

/// A map that keeps its keys in the order in which they came.
template <class Item>
struct InOrder {
  Item& operator[](const std::string& key) {
    const std::size_t place = places.try_emplace(key, items.size()).first->second;
    if (place == items.size()) items.emplace_back(key, Item{});
    return items[place].second;
  }
  std::vector<std::pair<std::string, Item>> items;
  std::map<std::string, std::size_t> places;
};

bool includes(const Texts& texts, const std::string& text) {
  return std::find(texts.begin(), texts.end(), text) != texts.end();
}
std::string time_text(double nanoseconds) { return figure_text("ns", nanoseconds); }
std::string strategy_text(const RankedRow* row) { return printable(row->record.strategy); }
bool may_lead(const RankedRow* row) {
  return row->record.role == Role::candidate && !row->record.strategy.empty();
}
std::string and_more(std::size_t all) {
  return all > 1 ? " and " + with_commas(all - 1) + " more" : "";
}

/// What happened at one point.
struct Heat {
  RowGrid::Place point;
  RankedRows rows;
  RankedRows contest = contest_of(rows);
  RankedRows ranked{};  ///< The candidates in the contest.
  Texts level{};        ///< The fastest, and those that it does not beat.
  std::optional<Upset> upset{};

  void rank() {
    std::copy_if(contest.begin(), contest.end(), std::back_inserter(ranked), may_lead);
    // A row whose only rivals are on another clock has beaten none of them.
    const auto is_rival = [&](const RankedRow* row) {
      return may_lead(row) && row->time > 0 && row->record.strategy != ranked[0]->record.strategy;
    };
    if (ranked.size() == 1 && std::any_of(rows.begin(), rows.end(), is_rival)) ranked.clear();
    for (const RankedRow* row : ranked) {
      if (!beats(*ranked.front(), *row)) level.push_back(strategy_text(row));
    }
    if (!ranked.empty()) upset = upset_of(ranked);
  }

  std::string time_cell() const {
    if (!ranked.empty()) return time_text(ranked.front()->time);
    std::string fate;
    for (const RankedRow* row : rows)
      fate = fate == "failed" || row->fate.empty() ? fate : row->fate;
    return fate;
  }

  std::string ratio_cell(const std::string& strategy) const {
    const auto is_its = [&](const RankedRow* row) { return strategy_text(row) == strategy; };
    const auto entered = std::find_if(contest.begin(), contest.end(), is_its);
    if (ranked.empty() || entered == contest.end()) {
      const auto row = std::find_if(rows.begin(), rows.end(), is_its);
      if (row == rows.end()) return "";
      return (*row)->fate.empty() ? '(' + time_text((*row)->time) + ')' : (*row)->fate;
    }
    const RankedRow &best = *ranked.front(), &row = **entered;
    const bool is_close = &row != &best && !beats(best, row) && !beats(row, best);
    return (is_close ? "≈" : "") + three_digits(row.time / best.time) + "×";
  }

  std::string upset_cell(bool on_gpu) const {
    if (!upset || upset->on_gpu != on_gpu) return "";
    return strategy_text(on_gpu ? upset->gpu_winner : upset->callers_winner) + ", by " +
           three_digits(upset->ratio) + "×";
  }
};

/// Along one line of points. A strategy keeps the lead until it is beaten, so that a tie is no
/// crossover.
std::string crossover(const std::vector<const Heat*>& line, const RowGrid& grid, std::size_t axis) {
  struct Lead {
    Texts unbeaten;
    std::vector<const Heat*> heats;
  };
  std::vector<Lead> leads;
  for (const Heat* heat : line) {
    if (heat->point[axis] == 0 || heat->level.empty()) continue;
    Texts kept;
    for (const std::string& name : heat->level) {
      if (!leads.empty() && includes(leads.back().unbeaten, name)) kept.push_back(name);
    }
    if (kept.empty()) leads.emplace_back();
    leads.back().unbeaten = kept.empty() ? heat->level : kept;
    leads.back().heats.push_back(heat);
  }
  if (leads.size() < 2) return "";
  if (leads.size() > most_listed) return "the lead changes " + counted(leads.size() - 1, "time");
  const auto value = [&](const Heat* heat) { return grid.axes[axis].values[heat->point[axis]]; };
  Texts spans;
  for (std::size_t i = 0; i + 1 < leads.size(); ++i) {
    // Where the next leader has drawn level, neither is named.
    auto& [unbeaten, heats] = leads[i];
    while (includes(heats.back()->level, leads[i + 1].unbeaten[0])) heats.pop_back();
    const std::string span = heats.size() == 1 ? " at " : " from " + value(heats[0]) + " to ";
    spans.push_back(unbeaten[0] + (i == 0 ? " up to " : span) + value(heats.back()));
  }
  return joined(spans) + ", " + leads.back().unbeaten[0] + " from " + value(leads.back().heats[0]);
}

/// Writes the standings of one group.
class Judge {
 public:
  explicit Judge(const RankedRows& rows) : group_(printable(rows[0]->record.group)), grid_(rows) {
    for (const RankedRow* row : rows) {
      if (!row->record.strategy.empty()) roles_[strategy_text(row)] = row->record.role;
      is_disturbed_ |= row->is_disturbed;
    }
    for (const auto& [point, its_rows] : grid_.points)
      heats_.emplace_back(Heat{point, its_rows}).rank();
  }

  bool has_rivals() const {
    const auto is_candidate = [](const auto& item) { return item.second == Role::candidate; };
    return roles_.items.size() > 1 &&
           std::any_of(roles_.items.begin(), roles_.items.end(), is_candidate);
  }

  Standings standings() const {
    Standings standings{title(), table(), grid_.axes.size()};
    Texts& remarks = standings.remarks;
    add_tally(remarks);
    for (std::size_t axis = 0; axis < grid_.axes.size(); ++axis) add_crossovers(axis, remarks);
    add_upset(remarks);
    add_failures(remarks);
    if (is_disturbed_)
      remarks.emplace_back("Another process or a tool disturbed some rows, so measure again.");
    return standings;
  }

 private:
  bool is_sampled() const { return heats_.size() > most_points; }

  std::string at(const Heat& heat) const {
    const std::string place = grid_.text(heat.point);
    return place.empty() ? "" : " at " + place;
  }

  std::string title() const {
    std::set<std::string> clocks, caches;
    for (const Heat& heat : heats_) {
      if (heat.ranked.empty() || heat.ranked[0]->clock.empty()) continue;
      clocks.insert(heat.ranked[0]->clock);
      caches.insert(heat.ranked[0]->cache);
    }
    std::string text = group_;
    if (!clocks.empty())
      text += ": " + joined(clocks, " or ") + " clock, " + joined(caches, " or ") + " cache";
    if (!is_sampled()) return text;
    return text + "; " + with_commas(sampled_points) + " of " + counted(heats_.size(), "point");
  }

  std::vector<Texts> table() const {
    const std::vector<Heat> shown = is_sampled() ? spread(heats_, sampled_points) : heats_;
    std::vector<Texts> table;
    const auto add = [&](const std::string& heading, const auto& cell_of) {
      Texts column{heading};
      for (const Heat& heat : shown) column.push_back(cell_of(heat));
      const bool is_blank = joined(column, "") == heading && heading != "time";
      if (!is_blank || table.size() < grid_.axes.size()) table.push_back(column);
    };
    for (std::size_t i = 0; i < grid_.axes.size(); ++i)
      add(grid_.axes[i].name, [&](auto& heat) { return grid_.axes[i].values[heat.point[i]]; });
    add("fastest", [](auto& heat) { return heat.level.empty() ? "" : heat.level[0]; });
    add("time", [](auto& heat) { return heat.time_cell(); });
    constexpr const char* marks[] = {"", " (limit)", " (unranked)"};
    for (const auto& item : roles_.items) {
      add(item.first + marks[static_cast<int>(item.second)],
          [&](auto& heat) { return heat.ratio_cell(item.first); });
    }
    add("fastest on the GPU", [](auto& heat) { return heat.upset_cell(true); });
    add("fastest for the caller", [](auto& heat) { return heat.upset_cell(false); });
    return table;
  }

  void add_tally(Texts& remarks) const {
    std::map<std::string, std::size_t> wins;
    for (const Heat& heat : heats_) {
      if (!heat.level.empty()) ++wins[heat.level.size() == 1 ? heat.level[0] : ""];
    }
    if (!is_sampled() || wins.empty()) return;
    Texts parts;
    for (const auto& [name, role] : roles_.items) {
      if (wins[name] != 0) parts.push_back(name + " wins " + with_commas(wins[name]));
    }
    if (wins[""] != 0) parts.push_back(with_commas(wins[""]) + " too close to call");
    remarks.push_back("Of " + counted(heats_.size(), "point") + ": " + joined(parts, "; ") + '.');
  }

  void add_crossovers(std::size_t axis, Texts& remarks) const {
    if (!grid_.axes[axis].is_numeric) return;
    InOrder<std::vector<const Heat*>> lines;
    for (const Heat& heat : heats_) {
      RowGrid::Place others = heat.point;
      others[axis] = 0;
      lines[grid_.text(others)].push_back(&heat);
    }
    InOrder<Texts> found;
    for (const auto& [others, line] : lines.items) {
      const std::string text = crossover(line, grid_, axis);
      if (!text.empty()) found[text].push_back(others);
    }
    const std::string along = "Along " + grid_.axes[axis].name;
    for (const auto& [text, places] : spread(found.items, most_listed)) {
      const bool is_everywhere = places.size() == lines.items.size();
      const std::string where = is_everywhere ? "" : " at " + places[0] + and_more(places.size());
      remarks.push_back(joined(Texts{along, where, ": ", text, "."}, ""));
    }
    if (const std::size_t all = found.items.size(); all > most_listed)
      remarks.push_back(along + ": " + counted(all - most_listed, "other crossover") + '.');
  }

  void add_upset(Texts& remarks) const {
    const auto ratio = [](const Heat& heat) { return heat.upset ? heat.upset->ratio : 0; };
    const Heat& widest = *std::max_element(heats_.begin(), heats_.end(),
                                           [&](auto& a, auto& b) { return ratio(a) < ratio(b); });
    if (!widest.upset) return;
    const auto upsets =
        static_cast<std::size_t>(std::count_if(heats_.begin(), heats_.end(), ratio));
    const Upset& upset = *widest.upset;
    const RankedRow *first = upset.gpu_winner, *second = upset.callers_winner;
    const double gpu = first->time_on(upset.gpu_clock), host = first->time_on("host");
    const double caller = first->time_on(upset.callers_clock), idle = caller - gpu;
    std::string why = "The host's time does not explain that.";
    if (0.1 * gpu < idle && idle <= 2 * host) {
      why = "A call of " + strategy_text(first) + " holds the host for " + time_text(host) +
            ", so the GPU waits.";
    }
    remarks.push_back("The GPU's time and the caller's name different winners at " +
                      counted(upsets, "point") + ". The GPU needs " + time_text(gpu) + " for " +
                      strategy_text(first) + " and " + time_text(second->time_on(upset.gpu_clock)) +
                      " for " + strategy_text(second) + at(widest) + ", but the caller waits " +
                      time_text(caller) + " and " +
                      time_text(second->time_on(upset.callers_clock)) + ". " + why);
  }

  void add_failures(Texts& remarks) const {
    std::map<std::string, std::vector<std::pair<const Heat*, const RankedRow*>>> failed;
    for (const Heat& heat : heats_) {
      for (const RankedRow* row : heat.rows) {
        if (row->fate == "failed") failed[strategy_text(row)].emplace_back(&heat, row);
      }
    }
    for (const auto& [strategy, places] : failed) {
      remarks.push_back((strategy.empty() ? group_ : strategy) + " failed" + at(*places[0].first) +
                        and_more(places.size()) + ": " + places[0].second->error);
    }
  }

  std::string group_;
  RowGrid grid_;
  InOrder<Role> roles_;
  std::vector<Heat> heats_;
  bool is_disturbed_ = false;
};

}  // namespace

void Scoreboard::add(const ReportedRun& reported) {
  // A model of an allocator has no speed, and so no place.
  if (reported.facts && reported.facts->own_note.rfind("offline", 0) == 0) return;
  const auto key = std::pair{reported.run.family_index, reported.run.per_family_instance_index};
  rows_.try_emplace(key, RankedRow{reported.record}).first->second.add(reported);
}

std::vector<Standings> Scoreboard::standings() const {
  InOrder<RankedRows> groups;
  for (const auto& [key, row] : rows_) groups[row.record.group].push_back(&row);
  std::vector<Standings> all;
  for (const auto& [group, rows] : groups.items) {
    if (const Judge judge{rows}; judge.has_rivals()) all.push_back(judge.standings());
  }
  return all;
}

}  // namespace allocbench::detail
