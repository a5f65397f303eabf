#include <allocbench/pool/detail/live_table.hpp>  // Moved.
