#include <allocbench/pool/detail/device_backing.hpp>  // Moved.
