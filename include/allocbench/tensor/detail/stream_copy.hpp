#include <allocbench/system/stream_copy.hpp>  // Moved.
