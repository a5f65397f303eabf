#include "layout_cases.hpp"

#include <charconv>
#include <stdexcept>

namespace allocbench::built_in {
namespace {

LayoutCase permuted(std::string name, const Shape& source, const std::vector<std::size_t>& axes,
                    ElementType from, ElementType to) {
  const auto view = permute(Strided<void>{nullptr, source, dense_strides(source)}, axes);
  return {std::move(name), source, from, to, view.shape, view.strides, 0};
}

std::vector<LayoutCase> built_in_layouts() {
  constexpr auto u8 = ElementType::uint8;
  constexpr auto f16 = ElementType::float16;
  constexpr auto bf16 = ElementType::bfloat16;
  constexpr auto f32 = ElementType::float32;
  constexpr auto f64 = ElementType::float64;
  const Shape frames{64, 3, 720, 1280};
  const Shape qkv{32768, 3, 4096};
  return {
      permuted("transpose_f32", {8192, 8192}, {1, 0}, f32, f32),
      permuted("transpose_bf16", {16384, 8192}, {1, 0}, bf16, bf16),
      permuted("transpose_u8", {16384, 16384}, {1, 0}, u8, u8),
      permuted("transpose_f64", {8192, 4096}, {1, 0}, f64, f64),
      permuted("transpose_odd_bf16", {50257, 2561}, {1, 0}, bf16, bf16),
      permuted("records_to_columns", {22000000, 3}, {1, 0}, f32, f32),
      permuted("nchw_to_nhwc", {128, 256, 56, 56}, {0, 2, 3, 1}, f16, f16),
      permuted("nhwc_to_nchw", {128, 56, 56, 256}, {0, 3, 1, 2}, f16, f16),
      permuted("nchw_to_nhwc_7x7", {1024, 2048, 7, 7}, {0, 2, 3, 1}, f16, f16),
      permuted("rgb_to_planes", {64, 1080, 1280, 3}, {0, 3, 1, 2}, u8, u8),
      permuted("rgb_to_planes_f16", {512, 224, 224, 3}, {0, 3, 1, 2}, u8, f16),
      permuted("split_heads", {8, 4096, 32, 128}, {0, 2, 1, 3}, bf16, bf16),
      permuted("split_heads_64", {32, 2048, 32, 64}, {0, 2, 1, 3}, bf16, bf16),
      permuted("keys_transposed", {8, 4096, 32, 128}, {0, 2, 3, 1}, bf16, bf16),
      permuted("patches", {512, 3, 14, 16, 14, 16}, {0, 2, 4, 3, 5, 1}, f32, f32),
      permuted("pixel_shuffle", {16, 32, 2, 2, 256, 256}, {0, 1, 4, 2, 5, 3}, f16, f16),
      permuted("rank_6_reversed", {15, 15, 32, 15, 24, 24}, {5, 4, 3, 2, 1, 0}, f32, f32),
      {"q_of_qkv", qkv, bf16, bf16, {32768, 1, 4096}, dense_strides(qkv), 0},
      {"crop", frames, f16, f16, {64, 3, 713, 1269}, dense_strides(frames), (3 * 1280) + 5},
      {"repeat_kv",
       {8, 8, 1, 4096, 128},
       bf16,
       bf16,
       {8, 8, 4, 4096, 128},
       {1 << 22, 1 << 19, 0, 128, 1},
       0},
      permuted("f32_to_bf16", {8192, 8192}, {0, 1}, f32, bf16),
      permuted("bf16_to_f32", {8192, 8192}, {0, 1}, bf16, f32),
      permuted("u8_to_f32", {8192, 8192}, {0, 1}, u8, f32),
      permuted("bf16_to_fp8", {16384, 8192}, {0, 1}, bf16, ElementType::float8_e4m3fn),
      permuted("i64_to_i32", {8192, 4096}, {0, 1}, ElementType::int64, ElementType::int32),
      permuted("transpose_f32_to_bf16", {8192, 8192}, {1, 0}, f32, bf16),
  };
}

std::vector<std::string_view> split_at(std::string_view text, char separator) {
  std::vector<std::string_view> parts;
  for (std::size_t end = 0; (end = text.find(separator)) != std::string_view::npos;
       text.remove_prefix(end + 1))
    parts.push_back(text.substr(0, end));
  parts.push_back(text);
  return parts;
}

template <class Number>
std::vector<Number> numbers_in(std::string_view text, char separator) {
  std::vector<Number> numbers;
  for (const std::string_view part : split_at(text, separator)) {
    const char* start = part.data();
    const auto [end, error] = std::from_chars(start, start + part.size(), numbers.emplace_back());
    if (error != std::errc{} || end != start + part.size())
      throw std::invalid_argument(std::string{"expected whole numbers with '"} + separator +
                                  "' between them");
  }
  return numbers;
}

LayoutCase parse_layout(std::string_view text, ElementType usual) {
  const std::vector<std::string_view> parts = split_at(text, ':');
  if (parts.size() < 2 || parts.size() > 4)
    throw std::invalid_argument(
        "expected SHAPE:AXES[:TYPE[:TYPE]], as in 64x224x224x3:0,3,1,2:uint8:half");
  const Shape source{numbers_in<std::int64_t>(parts[0], 'x')};
  if (source.size() == 0) throw std::invalid_argument("the shape has no elements");
  const auto axes = numbers_in<std::size_t>(parts[1], ',');
  const ElementType from = parts.size() > 2 ? parse_element_type(parts[2]) : usual;
  const ElementType to = parts.size() > 3 ? parse_element_type(parts[3]) : from;
  std::string title = "axes_";
  for (const std::size_t axis : axes) title += std::to_string(axis);
  title.append("_").append(name(from));
  if (to != from) title.append("_to_").append(name(to));
  return permuted(title, source, axes, from, to);
}

}  // namespace

std::vector<LayoutCase> layout_cases(const Options& chosen) {
  if (chosen.layouts.empty()) return built_in_layouts();
  std::vector<LayoutCase> cases;
  for (const std::string& text : chosen.layouts) {
    try {
      const LayoutCase added = parse_layout(text, chosen.dtype);
      const auto is_same = [&](const LayoutCase& other) {
        return other.name == added.name && other.source == added.source;
      };
      if (std::none_of(cases.begin(), cases.end(), is_same)) cases.push_back(added);
    } catch (const std::logic_error& error) {
      throw std::invalid_argument("--layout=" + text + ": " + error.what());
    }
  }
  return cases;
}

}  // namespace allocbench::built_in
