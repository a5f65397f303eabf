#include <allocbench/memory/element_type.hpp>

#include "support.hpp"

namespace {

namespace ab = allocbench;

TEST(ElementTypeNames, EachNameOfATypeReadsAsThatType) {
  for (const ab::ElementTypeFacts& type : ab::element_types) {
    for (const std::string_view text :
         {type.name, type.flag_name, type.other_names[0], type.other_names[1]}) {
      if (text.empty()) continue;
      EXPECT_EQ(name(ab::parse_element_type(text)), type.name);
    }
  }
  EXPECT_EQ(ab::parse_element_type("BF16"), ab::ElementType::bfloat16);
  EXPECT_EQ(ab::parse_element_type("half"), ab::ElementType::float16);
  EXPECT_EQ(ab::parse_element_type("e4m3"), ab::ElementType::float8_e4m3fn);
}

TEST(ElementTypeNames, AnUnknownOneIsRefusedWithTheChoices) {
  for (const char* text : {"", "float128", "bf16 "}) {
    EXPECT_THAT(support::message_of<std::invalid_argument>([&] { ab::parse_element_type(text); }),
                testing::HasSubstr("is not one of bool uint8"));
  }
}

}  // namespace
