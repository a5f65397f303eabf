#pragma once

// The names that the manual's C++ fragments take for granted. They are compiled, and never linked.

#include <algorithm>
#include <cmath>
#include <cstdio>
#include <iostream>

#include <allocbench/allocbench.hpp>
#include <allocbench/bench/fixture.hpp>
#include <allocbench/bench/measure.hpp>
#include <allocbench/bench/row.hpp>
#include <allocbench/bench/run.hpp>
#include <allocbench/suite/family.hpp>
#include <allocbench/suite/presize.hpp>
#include <allocbench/suite/suite.hpp>

#include "../../consumer/rounding_allocator.hpp"

namespace ab = allocbench;

extern ab::Stream stream, side;
extern cudaStream_t handle;
extern ab::Pool pool;
extern ab::Tensor<float> host, on_gpu, tensor, x, y, original;
extern ab::Tensor<unsigned char> images, host_images;
extern ab::Tensor<float> planes, rows, table;
extern ab::Tensor<std::int64_t> picks;
extern ab::Workload workload;
extern benchmark::State& state;
extern ab::Suite suite;

void launch_scale(ab::Tensor<float>& values, cudaStream_t on);
