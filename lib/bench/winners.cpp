#include "winners.hpp"

#include <algorithm>
#include <set>

#include "records.hpp"
#include "text/text.hpp"
#include "text/units.hpp"
#include "timing/result.hpp"

namespace allocbench::detail {

void Winners::add(const ReportedRun& reported) {
  const auto& [run, record, facts] = reported;
  if (record.strategy.empty() || record.role != Role::candidate || reported.nanoseconds() <= 0)
    return;
  std::vector<Parameter> point = record.parameters;
  std::sort(point.begin(), point.end());
  const auto [at, is_new] = contest_at_.try_emplace({record.group, point}, contests_.size());
  if (is_new) contests_.push_back({printable(record.group) + ' ' + point_text(record)});
  Candidate& candidate = contests_[at->second]
                             .candidates
                             .try_emplace({run.family_index, run.per_family_instance_index},
                                          Candidate{printable(record.strategy), facts})
                             .first->second;
  candidate.sum_ns += reported.nanoseconds();
  candidate.repetitions += 1;
  if (!facts) return;
  candidate.sum_noise += reported.counter("noise").value_or(0);
  candidate.is_doubtful |= facts->has(Note::shared_gpu) || facts->has(Note::instrumented);
}

/// Fastest first: those on the clock and cache that most have, and the best row of each strategy.
std::vector<Winners::Candidate> Winners::ranked(const Contest& contest) {
  std::vector<Candidate> most;
  for (const auto& first : contest.candidates) {
    std::vector<Candidate> alike;
    const std::optional<Facts>& ours = first.second.facts;
    for (const auto& [row, other] : contest.candidates) {
      const std::optional<Facts>& theirs = other.facts;
      if (ours && theirs ? ours->clock == theirs->clock && ours->cache == theirs->cache
                         : !ours && !theirs)
        alike.push_back(other);
    }
    if (alike.size() > most.size()) most = std::move(alike);
  }
  std::stable_sort(most.begin(), most.end(),
                   [](const Candidate& a, const Candidate& b) { return a.time() < b.time(); });
  std::set<std::string> seen;
  const auto is_repeat = [&](const Candidate& one) { return !seen.insert(one.strategy).second; };
  most.erase(std::remove_if(most.begin(), most.end(), is_repeat), most.end());
  return most;
}

std::string Winners::verdict(const std::vector<Candidate>& ranked) {
  const Candidate& best = ranked.front();
  // Rows that run one after another drift apart by this much, whatever their noise.
  const double drift = !best.facts || is_paced_by_host(best.facts->clock) ? 0.1 : 0.05;
  std::string text = best.strategy + " (" + figure_text("ns", best.time()) + ")";
  const char* joint = ", tied with ";
  const Candidate* beaten = nullptr;
  for (auto other = ranked.begin() + 1; other != ranked.end(); ++other) {
    if (other->time() <= best.time() * (1 + std::max({drift, best.noise(), other->noise()}))) {
      text += std::exchange(joint, ", ") + other->strategy;
    } else if (beaten == nullptr) {
      beaten = &*other;
    }
  }
  if (beaten != nullptr)
    text += "; " + three_digits(beaten->time() / best.time()) + "× as fast as " + beaten->strategy;
  const auto is_doubtful = [](const Candidate& one) { return one.is_doubtful; };
  return std::any_of(ranked.begin(), ranked.end(), is_doubtful)
             ? text + " (doubtful: see the notes)"
             : text;
}

std::vector<std::pair<std::string, std::string>> Winners::verdicts() const {
  std::vector<std::pair<std::string, std::string>> all;
  for (const Contest& contest : contests_) {
    if (const auto rivals = ranked(contest); rivals.size() > 1)
      all.emplace_back(contest.title, verdict(rivals));
  }
  return all;
}

}  // namespace allocbench::detail
