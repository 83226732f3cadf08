#include "worker/toolkit/train/ranks/rendezvous.h"

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <cstdlib>
#include <map>
#include <string>

namespace cairn::train {
namespace {

std::vector<std::string> GlooInterfacesOf(const char* text) {
  const std::map<std::string, const char*> variables = {{"WORLD_SIZE", "2"},
                                                        {"RANK", "1"},
                                                        {"MASTER_ADDR", "127.0.0.1"},
                                                        {"MASTER_PORT", "1"},
                                                        {"GLOO_SOCKET_IFNAME", text}};
  for (const auto& [name, value] : variables) setenv(name.c_str(), value, /*replace=*/1);
  const absl::StatusOr<Rendezvous> rendezvous = Rendezvous::FromEnvironment();
  for (const auto& [name, value] : variables) unsetenv(name.c_str());
  return rendezvous.value().gloo_interfaces;
}

TEST(Rendezvous, GlooMayBeGivenSeveralInterfacesOrNone) {
  EXPECT_THAT(GlooInterfacesOf("ib0"), testing::ElementsAre("ib0"));
  EXPECT_THAT(GlooInterfacesOf("ib0,ib1, eth0,"), testing::ElementsAre("ib0", "ib1", "eth0"));
  EXPECT_THAT(GlooInterfacesOf(""), testing::IsEmpty());
}

}  // namespace
}  // namespace cairn::train
