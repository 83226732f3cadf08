// A loss is declared in one place and computed in another, and the two must not drift apart.
#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include "proto/spec/training/losses.h"

namespace cairn::spec {
namespace {

using testing::HasSubstr;

std::string FaultOfNames(const char* loss, const std::vector<std::string>& names) {
  return std::string(CheckLossNames(Json::parse(loss), names).message());
}

TEST(LossNames, MustBeThoseThatAreDeclared) {
  const char* loss = R"({"type": "ctc", "intermediate_ctc": [{"layer": 2, "block": 0}]})";
  EXPECT_EQ(FaultOfNames(loss, {"ctc", "ctc_layer2_block0"}), "");
  EXPECT_THAT(FaultOfNames(loss, {"ctc"}),
              HasSubstr("reports loss_ctc but declares loss_ctc, loss_ctc_layer2_block0"));
  EXPECT_THAT(FaultOfNames(loss, {"ctc", "ctc_layer2_block0", "more"}), HasSubstr("loss_more"));
  EXPECT_EQ(FaultOfNames(R"({"type": "language_model"})", {"lm"}), "");
}

TEST(LossNames, MayBeAnyIfNoneAreDeclaredButMustDiffer) {
  EXPECT_EQ(FaultOfNames(R"({"type": "python"})", {"a", "b"}), "");
  EXPECT_THAT(FaultOfNames(R"({"type": "python"})", {"a", "a"}), HasSubstr("'a' twice"));
}

TEST(ErrorName, MustBeTheOneThatIsDeclared) {
  const auto fault = [](const char* type, const char* name) {
    const Json loss = {{"type", type}};
    return std::string(CheckErrorName(loss, name).message());
  };
  EXPECT_EQ(fault("cross_entropy", "ce"), "");
  EXPECT_EQ(fault("language_model", ""), "");
  EXPECT_THAT(fault("cross_entropy", ""), HasSubstr("counts [] but declares [error_ce]"));
  EXPECT_THAT(fault("language_model", "lm"), HasSubstr("counts [error_lm] but declares []"));
}

}  // namespace
}  // namespace cairn::spec
