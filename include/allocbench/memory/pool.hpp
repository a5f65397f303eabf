#include <allocbench/pool/pool.hpp>  // Moved.
