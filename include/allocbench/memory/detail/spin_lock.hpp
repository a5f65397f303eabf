#include <allocbench/system/spin_lock.hpp>  // Moved.
