#include <algorithm>
#include <iostream>
#include <memory>
#include <sstream>

#include <allocbench/bench/run.hpp>

#include "benchmark_flags.hpp"
#include "output_file.hpp"
#include "reporter.hpp"
#include "row_runner.hpp"
#include "text.hpp"

namespace allocbench {
namespace {

using Arguments = std::vector<std::string>;

constexpr int all_well = 0;
constexpr int row_failed = 1;
constexpr int unusable = 2;

Arguments with(Arguments arguments, const Arguments& more) {
  arguments.insert(arguments.end(), more.begin(), more.end());
  return arguments;
}

/// The names that the filter selects. Throws if there are none.
Arguments selected_names(const std::string& program, const Arguments& arguments,
                         const std::string& filter) {
  detail::initialize_benchmark(
      program, with(arguments, {"--benchmark_list_tests=true", "--benchmark_out="}));
  std::stringstream listed;
  std::ostringstream errors;
  benchmark::ConsoleReporter reporter;
  reporter.SetOutputStream(&listed);
  reporter.SetErrorStream(&errors);
  benchmark::RunSpecifiedBenchmarks(&reporter);
  Arguments names;
  for (std::string name; std::getline(listed, name);) names.push_back(name);
  if (!names.empty()) return names;
  if (errors.str().find("Could not compile") != std::string::npos) {
    throw std::invalid_argument("--benchmark_filter: " + detail::in_quotes(filter) +
                                " is not a regular expression");
  }
  throw std::invalid_argument("no row matches the filter " + detail::in_quotes(filter) +
                              "; --benchmark_list_tests lists them");
}

std::unique_ptr<benchmark::BenchmarkReporter> file_reporter(const std::string& format) {
  if (format == "json") return std::make_unique<benchmark::JSONReporter>();
  if (format == "console")
    return std::make_unique<benchmark::ConsoleReporter>(benchmark::ConsoleReporter::OO_None);
#pragma GCC diagnostic push
#pragma GCC diagnostic ignored "-Wdeprecated-declarations"
  return std::unique_ptr<benchmark::BenchmarkReporter>{new benchmark::CSVReporter};
#pragma GCC diagnostic pop
}

int run_rows(const std::string& program, const Arguments& arguments,
             const detail::BenchmarkFlags& flags, Arguments names) {
  if (const auto& device = options().device; device && !device->is_cpu()) {
    try {
      detail::selected_gpu();
    } catch (const std::exception& error) {
      throw std::invalid_argument("--device=" + device->name() + ": " + error.what());
    }
  }
  std::optional<detail::OutputFile> file;
  if (!flags.out.empty()) file.emplace(flags.out);
  detail::initialize_benchmark(
      program, with(arguments, {"--benchmark_list_tests=false",
                                "--benchmark_out=" + (file ? file->path_to_write() : "")}));
  add_run_context();
  benchmark::AddCustomContext("option_filter", detail::printable(flags.filter));
  benchmark::AddCustomContext("option_min_time",
                              flags.min_time.substr(0, flags.min_time.find('s')));

  detail::Progress progress{std::move(names)};
  detail::Reporter display{*benchmark::CreateDefaultDisplayReporter(), flags.format == "csv",
                           &progress};
  const auto file_format = file_reporter(flags.out_format);
  detail::Reporter to_file{*file_format, flags.out_format == "csv"};
  benchmark::RunSpecifiedBenchmarks(&display, file ? &to_file : nullptr);
  detail::release_current_row();

  for (const auto& [reason, rows] : display.left_out()) {
    std::cerr << "allocbench: left out " << rows.size() << (rows.size() == 1 ? " row: " : " rows: ")
              << reason << '\n';
  }
  if (!display.has_output()) return unusable;
  if (file) {
    if (!to_file.is_written())
      throw std::runtime_error("--benchmark_out: writing " + detail::in_quotes(flags.out) +
                               " failed; is the disk full?");
    file->commit();
  }
  return display.has_failures() || detail::any_row_failed() ? row_failed : all_well;
}

}  // namespace

int run(int argc, char** argv, const std::function<void()>& register_rows) {
  try {
    const std::string program = argc > 0 ? argv[0] : "allocbench";
    Arguments arguments(argv + std::min(argc, 1), argv + argc);
    if (std::any_of(arguments.begin(), arguments.end(), [](const std::string& argument) {
          return argument == "--help" || argument == "-h";
        })) {
      std::cout << options_help()
                << "\nGoogle Benchmark's flags work too (the default minimum time here is "
                << detail::default_min_time << " s):\n"
                << std::flush;
      detail::initialize_benchmark(program, {"--help"});  // Exits with status 0.
    }
    options() = parse_options(arguments);
    const detail::BenchmarkFlags flags = detail::read_benchmark_flags(arguments);
    const auto is_min_time = [](const std::string& argument) {
      return argument.rfind("--benchmark_min_time=", 0) == 0;
    };
    arguments.erase(std::remove_if(arguments.begin(), arguments.end(), is_min_time),
                    arguments.end());
    arguments.push_back("--benchmark_min_time=" + flags.min_time);
    if (register_rows) register_rows();

    Arguments names = selected_names(program, arguments, flags.filter);
    if (!flags.list_only) return run_rows(program, arguments, flags, std::move(names));
    for (const std::string& name : names) std::cout << name << '\n';
    return all_well;
  } catch (const std::exception& error) {
    std::cerr << "allocbench: " << error.what() << '\n';
    return unusable;
  }
}

}  // namespace allocbench
