#include <allocbench/memory/view.hpp>  // Moved.
