// Lets the fake fail tests that know nothing of it.

#include <gtest/gtest.h>

#include "state.hpp"

namespace fake_cuda {
namespace {

class Watcher : public testing::EmptyTestEventListener {
  void OnTestEnd(const testing::TestInfo& /*test*/) override {
    reset();
    for (const std::string& violation : take_violations()) {
      ADD_FAILURE() << "The fake CUDA runtime saw, in " << violation;
    }
  }
};

}  // namespace

void watch_tests() { testing::UnitTest::GetInstance()->listeners().Append(new Watcher); }

}  // namespace fake_cuda
