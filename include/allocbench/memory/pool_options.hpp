#include <allocbench/pool/pool_options.hpp>  // Moved.
