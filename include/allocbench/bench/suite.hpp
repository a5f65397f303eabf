#pragma once

// The one include of a program that has a suite of its own: its main, the built-in families with
// strategies of its own, and what it takes to add a family.

#include <allocbench/bench/random.hpp>
#include <allocbench/bench/run.hpp>
#include <allocbench/bench/sweep.hpp>
#include <allocbench/bench/verify.hpp>
#include <allocbench/suite/buffers.hpp>
#include <allocbench/suite/family.hpp>
#include <allocbench/suite/suite.hpp>
