#include <allocbench/tensor/copy.hpp>  // Moved to transfer/stager.hpp.
