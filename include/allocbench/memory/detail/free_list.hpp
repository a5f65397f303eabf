#include <allocbench/pool/detail/free_list.hpp>  // Moved.
