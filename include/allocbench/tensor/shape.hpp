#include <allocbench/memory/shape.hpp>  // Moved.
