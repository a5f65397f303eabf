#include <allocbench/interop/thrust.cuh>  // Moved.
