#pragma once

#include <algorithm>
#include <vector>

#include <allocbench/memory/allocator.hpp>
#include <allocbench/pool/detail/backing.hpp>

// Note [Stitching]
//
// A request that fits in no free block can be *stitched* from several: their chunks are mapped once
// more, side by side, at an *alias*. The first and last chunk need be free only in part, and the
// rest of those two stays in use at its own address, so nothing is lost to rounding.
//
// The stitched block has those free blocks on *loan*, and frees them all when it is freed. So the
// rules for streams protect its bytes, at either address. Every block of an alias spans its first
// seam, so an alias has one block at a time, and each one's user is ordered after the one before.

namespace allocbench::detail {

struct StitchPlan {
  struct Loan {
    Block* block;
    AddressRange span;
  };

  std::size_t missing = 0;  ///< Unless zero, there is no plan: the blocks fall short by this much.
  std::vector<Loan> loans{};         ///< At most one for a block. A lone one needs no mapping.
  std::vector<AddressRange> runs{};  ///< Whole chunks, in the order of the new addresses.
  std::size_t offset = 0;            ///< Of the request in the first run.
};

/// Chooses among free blocks, none of which is large enough alone. The same blocks always give the
/// same plan, so that a program that repeats itself finds its chunks already mapped.
class StitchPlanner {
 public:
  StitchPlanner(const RangeBacking& backing, const std::vector<Block*>& blocks)
      : backing_(backing) {
    for (Block* block : blocks) {
      const std::uintptr_t first = backing.boundary_above(block->address);
      if (first <= block->end())
        pieces_.push_back({block, {first, backing.boundary_below(block->end()) - first}});
    }
    std::sort(pieces_.begin(), pieces_.end(), [](const Piece& a, const Piece& b) {
      return std::pair{b.body.size, a.body.address} < std::pair{a.body.size, b.body.address};
    });
  }

  StitchPlan plan(std::size_t size, std::size_t alignment) {
    if (pieces_.empty()) return {size};
    // The largest block makes for the fewest runs. The largest head reaches furthest.
    StitchPlan plan = plan_from_first(size, alignment);
    if (plan.missing == 0) return plan;
    const auto best = std::max_element(pieces_.begin(), pieces_.end(),
                                       [](auto& a, auto& b) { return a.head() < b.head(); });
    std::rotate(pieces_.begin(), best, std::next(best));
    return plan_from_first(size, alignment);
  }

 private:
  /// A free block: a head in a chunk that it shares, a body of whole chunks, and a shared tail.
  struct Piece {
    Block* block;
    AddressRange body;
    std::size_t head() const noexcept { return body.address - block->address; }
    std::size_t tail() const noexcept { return block->end() - body.end(); }
  };

  /// Takes the first piece's head, then bodies in order until some piece can supply the rest.
  StitchPlan plan_from_first(std::size_t size, std::size_t alignment) const {
    const std::size_t count = pieces_.size();
    std::vector<std::size_t> longest_from(count + 1);
    for (std::size_t i = count; i-- > 0;)
      longest_from[i] = std::max(longest_from[i + 1], pieces_[i].body.size + pieces_[i].tail());

    StitchPlan plan;
    std::size_t needed = size;
    std::size_t longest_tail = 0;
    std::size_t taken = 0;
    for (; taken == 0 || std::max(longest_from[taken], longest_tail) < needed; ++taken) {
      if (taken == count) return {needed - longest_tail};
      const Piece& piece = pieces_[taken];
      const std::uintptr_t start =
          taken == 0 ? round_up(piece.block->address, alignment) : piece.body.address;
      const AddressRange span{start, std::min(needed, piece.body.end() - start)};
      plan.loans.push_back({piece.block, span});
      add_run(plan, span);
      needed -= span.size;
      longest_tail = std::max(longest_tail, piece.tail());
    }
    if (needed != 0) finish(plan, needed, taken);
    const auto is_empty = [](const StitchPlan::Loan& loan) { return loan.span.size == 0; };
    plan.loans.erase(std::remove_if(plan.loans.begin(), plan.loans.end(), is_empty),
                     plan.loans.end());
    return plan;
  }

  /// Ends the plan with the piece that fits best. The first `taken` have only their tails left.
  void finish(StitchPlan& plan, std::size_t needed, std::size_t taken) const {
    const auto left = [&](std::size_t i) {
      return pieces_[i].tail() + (i < taken ? 0 : pieces_[i].body.size);
    };
    std::size_t best = 0;
    for (std::size_t i = 1; i < pieces_.size(); ++i) {
      if (left(i) >= needed && (left(best) < needed || left(i) < left(best))) best = i;
    }
    const AddressRange span{pieces_[best].block->end() - left(best), needed};
    add_run(plan, span);
    if (best < taken) {
      plan.loans[best].span.size += needed;
    } else {
      plan.loans.push_back({pieces_[best].block, span});
    }
  }

  void add_run(StitchPlan& plan, AddressRange span) const {
    if (span.size == 0) return;
    const std::uintptr_t start = backing_.boundary_below(span.address);
    if (plan.runs.empty()) plan.offset = span.address - start;
    plan.runs.push_back({start, backing_.boundary_above(span.end()) - start});
  }

  const RangeBacking& backing_;
  std::vector<Piece> pieces_;
};

}  // namespace allocbench::detail
