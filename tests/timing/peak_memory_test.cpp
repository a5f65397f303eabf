#include "timing/peak_memory.hpp"

#include <stdexcept>

#include <gmock/gmock.h>

#include <allocbench/memory/watcher.hpp>

#include "timing/result.hpp"

namespace {

namespace ab = allocbench;
using ab::detail::memory_watcher;
using ab::detail::watched_peak;

TEST(PeakMemory, CountsEachBlockOnceAndOnlyWhileItIsHeld) {
  const char blocks[4] = {};
  EXPECT_EQ(watched_peak([&] {
              memory_watcher->freed(&blocks[3]);  // Held since before the call.
              memory_watcher->allocated(&blocks[0], 100);
              memory_watcher->allocated(&blocks[0], 100);
              memory_watcher->allocated(&blocks[1], 20);
              memory_watcher->freed(&blocks[0]);
              memory_watcher->freed(&blocks[0]);
              memory_watcher->allocated(&blocks[2], 90);
            }).bytes,
            120U);
}

TEST(PeakMemory, StopsWatchingWhenTheOperationThrows) {
  EXPECT_THROW(watched_peak([] { throw std::runtime_error("no"); }), std::runtime_error);
  EXPECT_EQ(memory_watcher, nullptr);
}

TEST(PeakMemory, HearsOfTheProgramsOwnCudaCalls) {
  struct Listener final : ab::detail::MemoryWatcher {
    void allocated(const void* /*pointer*/, std::size_t /*bytes*/) override {}
    void freed(const void* /*pointer*/) noexcept override { ++frees; }
    int frees = 0;
  } listener;
  memory_watcher = &listener;
  cudaFree(nullptr);
  memory_watcher = nullptr;
  cudaGetLastError();
  EXPECT_EQ(listener.frees, 1);
}

TEST(PeakMemory, YieldsToTheWorkloadsOwnFigure) {
  ab::detail::Result result;
  ab::detail::add_peak(result, {5});
  ab::detail::add_peak(result, {7, false});
  EXPECT_EQ(result.counters.at("peak_bytes"), 5);
  EXPECT_EQ(result.facts.notes.size(), 0U);
}

TEST(PeakMemory, WhatWasNotSeenIsNotedAndNeverZero) {
  for (const std::size_t seen : {0, 5}) {
    ab::detail::Result result;
    ab::detail::add_peak(result, {seen, false});
    EXPECT_EQ(result.counters.count("peak_bytes"), seen == 0 ? 0U : 1U);
    EXPECT_TRUE(result.facts.has(ab::detail::Note::unseen_memory));
  }
}

}  // namespace
