// Says how large a trace is.

#include <iostream>

#include <allocbench/trace/trace.hpp>

int main(int argc, char** argv) {
  if (argc != 2) {
    std::cerr << "usage: count_events TRACE.csv\n";
    return 2;
  }
  try {
    const allocbench::Trace trace = allocbench::read_trace(argv[1]);
    std::cout << trace.events.size() << " events, at most " << trace.peak_live_bytes
              << " bytes live\n";
    if (!trace.notice().empty()) std::cerr << trace.notice() << '\n';
  } catch (const allocbench::TraceError& error) {
    std::cerr << error.what() << '\n';
    return 2;
  }
}
