#include <allocbench/bench/run.hpp>

int main(int argc, char** argv) { return allocbench::run(argc, argv); }
