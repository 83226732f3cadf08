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

}  // namespace
}  // namespace cairn::spec
