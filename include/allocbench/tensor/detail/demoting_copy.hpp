#include <allocbench/transfer/stager.hpp>  // Moved to system/demoting_copy.hpp.
