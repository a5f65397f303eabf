// Keeps the GPU busy for a minute, with uploads if its argument is "uploading" and else with
// kernels.

#include <chrono>
#include <iostream>
#include <string_view>

#include <allocbench/tensor/copy.hpp>
#include <allocbench/timing/gate.hpp>

int main(int argc, char** argv) try {
  namespace ab = allocbench;
  using namespace std::chrono_literals;
  const bool uploads = argc > 1 && std::string_view{argv[1]} == "uploading";
  const ab::Stream stream;
  const auto from = ab::empty<char>({16 << 20}, stream, ab::MemoryKind::pinned);
  auto to = ab::empty<char>(from.shape(), stream);
  std::cout << "busy\n" << std::flush;
  const auto end = std::chrono::steady_clock::now() + 1min;
  while (std::chrono::steady_clock::now() < end) {
    uploads ? ab::copy(to, from, stream) : ab::spin(stream, 300us);
    stream.synchronize();
  }
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
