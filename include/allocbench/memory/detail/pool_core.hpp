#include <allocbench/pool/detail/pool_core.hpp>  // Moved.
