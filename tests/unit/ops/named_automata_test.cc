#include "ops/kernels/named_automata.h"

#include <gtest/gtest.h>

#include <cmath>
#include <stdexcept>

namespace cairn::ops {
namespace {

// A loop on class 0 of cost 1, and one on class 1 that is disabled; "long" has a first step too.
NamedAutomaton Provide(const std::string& tag) {
  return ParseOpenFst(
      std::string(tag == "long" ? "1 0 2 4\n" : "") + "0 0 1 1\n0 0 2 Infinity\n0\n",
      {.acceptor = true});
}

std::vector<float> TotalCosts(float scale) {
  const std::vector<float> costs(8, 0);
  const std::vector<int32_t> lengths = {2, 2};
  const OwnedEdgeList list = BatchAutomata({"short", "long"}, Provide, scale);
  std::vector<float> fwdbwd(8);
  std::vector<float> totals(4);
  BaumWelch(
      {.frames = 2, .batch = 2, .classes = 2, .scores = costs.data(), .lengths = lengths.data()},
      SplitAutomata(list.View(), 2, WeightSign::kCosts), fwdbwd.data(), totals.data());
  return totals;
}

TEST(BatchAutomata, ScalesEachTagsCosts) {
  EXPECT_NEAR(TotalCosts(0.5)[0], 1, 1e-6);
  EXPECT_NEAR(TotalCosts(0.5)[1], 2.5, 1e-6);
}

TEST(BatchAutomata, AScaleOfZeroEnablesEveryEdge) {
  EXPECT_NEAR(TotalCosts(0)[0], -std::log(4), 1e-6);
}

TEST(BatchAutomata, RefusesAnEdgeIntoAnotherAutomaton) {
  const auto provide = [](const std::string&) { return NamedAutomaton{1, {{0, 1, 0}}, {0}}; };
  EXPECT_THROW(BatchAutomata({"a", "b"}, provide, 1), std::invalid_argument);
}

}  // namespace
}  // namespace cairn::ops
