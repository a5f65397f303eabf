#include <allocbench/pool/detail/backing.hpp>  // Moved.
