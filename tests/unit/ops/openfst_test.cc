#include "ops/kernels/openfst.h"

#include <gtest/gtest.h>

#include <stdexcept>

namespace cairn::ops {
namespace {

TEST(OpenFst, ArcsIntoAFinalStateAlsoLeadToTheOneEnd) {
  const ParsedAutomaton automaton = ParseOpenFst("7 3 2 0.5\n3 0.25\n", {});
  EXPECT_EQ(automaton.states, 3);
  ASSERT_EQ(automaton.edges.size(), 2);
  EXPECT_EQ(automaton.edges[1].from, 0);
  EXPECT_EQ(automaton.edges[1].to, 2);
  EXPECT_EQ(automaton.edges[1].label, 1);
  EXPECT_EQ(automaton.costs, (std::vector<float>{0.5, 0.75}));
}

TEST(OpenFst, ALabelOrAWeightMustBeToldApart) {
  EXPECT_THROW(ParseOpenFst("0 1 5 2\n1\n", {}), std::invalid_argument);
  EXPECT_EQ(ParseOpenFst("0 1 5 2\n1\n", {.acceptor = true}).costs[0], 2);
  EXPECT_EQ(ParseOpenFst("0 1 5 2\n1\n", {.acceptor = false}).costs[0], 0);
}

}  // namespace
}  // namespace cairn::ops
