#include <allocbench/memory/host.hpp>  // Moved to system/limits.hpp.
