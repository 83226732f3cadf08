#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include "absl/strings/str_cat.h"
#include "proto/spec/kinds/kinds.h"
#include "proto/spec/params.h"
#include "proto/spec/training/losses.h"

namespace cairn::spec {
namespace {

using ::testing::HasSubstr;

// For a model of an embedding and then `layer`.
std::string RefusalOf(std::string_view layer, std::string_view loss = R"({"type": "ctc"})") {
  const Kind& train = **FindKind("train");
  const Json given = Json::parse(
      absl::StrCat(R"({"train": "t", "model": {"layers": [{"type": "embedding", "units": 8}, )",
                   layer, R"(]}, "loss": )", loss, "}"));
  return std::string(train.check(WithDefaults(train.params, given)).message());
}

TEST(LayerChecks, ALanguageModelTakesNoLayerThatSeesTheFuture) {
  constexpr std::string_view kLoss = R"({"type": "language_model"})";
  for (const char* layer :
       {R"({"type": "lstm", "units": 8})", R"({"type": "transformer"})",
        R"({"type": "transformer", "chunk_size": 2})", R"({"type": "conformer"})",
        R"({"type": "conformer", "causal": true, "conv_norm": "batch"})",
        R"({"type": "batch_norm"})", R"({"type": "stack", "frames": 2})",
        R"({"type": "conv_subsampling", "units": 8})"}) {
    EXPECT_THAT(RefusalOf(layer, kLoss), HasSubstr("layers[1] would let a language model see"));
    EXPECT_EQ(RefusalOf(layer), "");
  }
  for (const char* layer :
       {R"({"type": "lstm", "units": 8, "bidirectional": false})", R"({"type": "layer_norm"})",
        R"({"type": "conformer", "causal": true})", R"({"type": "transformer", "chunk_size": 1})"})
    EXPECT_EQ(RefusalOf(layer, kLoss), "");
}

TEST(LayerChecks, AWindowMustBeClear) {
  EXPECT_THAT(RefusalOf(R"({"type": "conformer", "left_context": 4})"), HasSubstr("needs `causal"));
  EXPECT_THAT(RefusalOf(R"({"type": "transformer", "causal": true, "chunk_size": 4})"),
              HasSubstr("give `causal` or `chunk_size`"));
}

TEST(LayerChecks, IntermediateCtcNamesEachPlaceOnce) {
  const auto refusal = [](std::string_view places) {
    return RefusalOf(R"({"type": "conformer", "blocks": 2})",
                     absl::StrCat(R"({"type": "attention", "intermediate_ctc": [)", places, "]}"));
  };
  EXPECT_EQ(refusal(R"({"layer": 0}, {"layer": 1, "block": 1})"), "");
  EXPECT_THAT(refusal(R"({"layer": 2})"), HasSubstr("there is no layer 2"));
  EXPECT_THAT(refusal(R"({"layer": 1, "block": 2})"), HasSubstr("there is no block 2"));
  EXPECT_THAT(refusal(R"({"layer": 0, "block": 0})"), HasSubstr("has no blocks"));
  EXPECT_THAT(refusal(R"({"layer": 0}, {"layer": 0, "scale": 1})"), HasSubstr("twice"));
}

TEST(Losses, EachNamesALossAmongItsScores) {
  for (const LossDeclaration& declared : AllLosses()) {
    const Json loss = WithDefaults(declared.params.children, Json::object());
    if (declared.scores == nullptr) continue;
    EXPECT_THAT(declared.scores(loss).on_all_data, testing::Contains(testing::StartsWith("loss_")))
        << declared.params.name;
  }
}

}  // namespace
}  // namespace cairn::spec
