#include <allocbench/transfer/stager.hpp>  // Moved to transfer/stager_options.hpp.
