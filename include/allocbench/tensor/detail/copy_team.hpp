#include <allocbench/transfer/detail/copy_team.hpp>  // Moved.
