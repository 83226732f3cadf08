#include "proto/spec/struct_json.h"

#include <gmock/gmock.h>

#include "proto/params/export/onnx_export.h"
#include "proto/params/general/select.h"
#include "proto/params/train/train.h"
#include "proto/spec/kinds/kinds.h"
#include "proto/spec/params.h"

namespace cairn::params {
namespace {

using spec::Json;
using spec::Param;
using spec::Type;

// Values for a declaration: only what is required, or everything. `pick` decides among choices.
Json Example(const Param& param, bool everything, size_t pick) {
  switch (param.type) {
    case Type::kBool:
      return pick % 2 == 0;
    case Type::kInt:
      return pick + 7;
    case Type::kFloat:
      return pick + 0.25;
    case Type::kChoice:
      return param.choices[pick % param.choices.size()];
    case Type::kList:
      return Json::array({Example(param.children[0], everything, pick),
                          Example(param.children[0], everything, pick + 1)});
    case Type::kMap:
      return Json::object({{"key", Example(param.children[0], everything, pick)}});
    case Type::kVariant: {
      const Param& alternative = param.children[pick % param.children.size()];
      Json record = Example(alternative, everything, pick);
      record["type"] = alternative.name;
      return record;
    }
    case Type::kRecord: {
      Json record = Json::object();
      for (const Param& field : param.children) {
        // Records that may be left out are given at times, to reach the defaults inside them.
        if (everything || !field.default_value || (pick % 2 == 0 && IsContainer(field.type))) {
          record[field.name] = Example(field, everything, pick / 2);
        }
      }
      return record;
    }
    default:
      return "text of " + param.name;
  }
}

template <typename Kind>
void ExpectToFollowItsDeclaration() {
  const std::vector<Param>& fields = (*spec::FindKind(Kind::kKind))->params;
  for (size_t pick = 0; pick < 128; ++pick) {
    for (const bool everything : {false, true}) {
      const Json given = Example(spec::Record("", "", fields), everything, pick);
      const absl::StatusOr<Kind> read = FromJson<Kind>(given);
      ASSERT_TRUE(read.ok()) << read.status();
      ASSERT_EQ(ToJson(*read), spec::WithDefaults(fields, given));
      ASSERT_TRUE(FromJson<Kind>(ToJson(*read)) == read);
    }
  }
}

TEST(StructJsonTest, HasTheValuesAndDefaultsOfTheDeclaration) {
  ExpectToFollowItsDeclaration<Train>();
  ExpectToFollowItsDeclaration<OnnxExport>();
  ExpectToFollowItsDeclaration<Select>();
}

TEST(StructJsonTest, GivesTypedValues) {
  const Loss loss = *FromJson<Loss>(Json::parse(R"({"type": "full_sum", "silence": "between"})"));
  EXPECT_EQ(TypeOf(loss), "full_sum");
  EXPECT_EQ(std::get<FullSumLoss>(loss).silence, FullSumLoss::Silence::kBetween);
  EXPECT_EQ(std::get<FullSumLoss>(loss).loop_probability, 0.5);
}

TEST(StructJsonTest, SaysWhereTheJsonDoesNotFit) {
  const auto error = [](const std::string& layer) {
    const Json model = Json::parse(R"({"layers": [{"type": "layer_norm"}, )" + layer + "]}");
    return std::string(FromJson<Model>(model).status().message());
  };
  EXPECT_EQ(error(R"({"type": "lstm"})"), "layers[1]: 'units' is missing");
  EXPECT_EQ(error(R"({"units": 3})"), "layers[1]: 'type' is missing");
  EXPECT_EQ(error("3"), "layers[1]: expected a map, not 3");
  EXPECT_EQ(error(R"({"type": "lstm", "units": 1.5})"),
            "layers[1].units: expected a whole number, not 1.5");
  EXPECT_THAT(error(R"({"type": "later"})"), testing::HasSubstr("knows no type 'later'"));
  EXPECT_THAT(error(R"({"type": "lstm", "units": 1, "later": 2})"),
              testing::HasSubstr("knows no parameter 'later'"));
  EXPECT_THAT(error(R"({"type": "linear", "units": 1, "activation": "later"})"),
              testing::HasSubstr("knows no choice 'later'"));
}

}  // namespace
}  // namespace cairn::params
