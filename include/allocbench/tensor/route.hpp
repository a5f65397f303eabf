#include <allocbench/tensor/copy.hpp>  // Moved to transfer/route.hpp.
