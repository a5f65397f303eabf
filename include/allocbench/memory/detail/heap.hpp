#include <allocbench/pool/detail/heap.hpp>  // Moved.
