#include <allocbench/pool/arena.hpp>  // Moved.
