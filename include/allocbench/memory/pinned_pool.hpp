#include <allocbench/pool/pinned_pool.hpp>  // Moved.
