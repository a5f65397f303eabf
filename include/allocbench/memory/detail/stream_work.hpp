#include <allocbench/pool/detail/stream_work.hpp>  // Moved.
