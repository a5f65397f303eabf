#include <allocbench/pool/offline_pool.hpp>  // Moved.
