#include <allocbench/interop/cub_caching.hpp>  // Moved.
