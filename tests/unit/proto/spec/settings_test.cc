#include "proto/spec/job/settings.h"

#include <gtest/gtest.h>

#include <cstdint>

namespace cairn::spec {
namespace {

TEST(GpuHasMemory, TakesACardForWhatItIsSoldAs) {
  struct Card {
    const char* name;
    int64_t reported_mebibytes;
    int64_t sold_as;
    int64_t too_much;
  };
  // Some report less under older drivers, or with error correction on.
  for (const Card& card : {Card{"P4", 7611, 8, 9},
                           Card{"RTX 3080", 10240, 10, 11},
                           Card{"RTX 2080 Ti", 11019, 11, 12},
                           Card{"RTX 2080 Ti", 11264, 11, 12},
                           Card{"K80", 11441, 12, 13},
                           Card{"T4", 15109, 16, 17},
                           Card{"T4", 15360, 16, 17},
                           Card{"V100", 16160, 16, 17},
                           Card{"A10G", 22731, 24, 25},
                           Card{"L4", 23034, 24, 25},
                           Card{"RTX 4090", 24564, 24, 25},
                           Card{"V100", 32510, 32, 33},
                           Card{"A100", 40536, 40, 41},
                           Card{"A40", 45634, 48, 49},
                           Card{"L40S", 46068, 48, 49},
                           Card{"H100", 81559, 80, 81},
                           Card{"A100", 81920, 80, 81},
                           Card{"H100 NVL", 95830, 94, 97},
                           Card{"H200", 143771, 141, 145},
                           Card{"B200", 183359, 180, 181},
                           Card{"MIG 1g.5gb", 4864, 5, 6},
                           Card{"MIG 1g.10gb", 9728, 10, 11},
                           Card{"MIG 3g.40gb", 40192, 40, 41}}) {
    const int64_t bytes = card.reported_mebibytes << 20;
    EXPECT_TRUE(GpuHasMemory(bytes, card.sold_as << 30)) << card.name;
    EXPECT_FALSE(GpuHasMemory(bytes, card.too_much << 30)) << card.name;
  }
}

TEST(GpuHasMemory, ACardOfUnknownSizeSuitsOnlyJobsThatAskForNone) {
  EXPECT_TRUE(GpuHasMemory(0, 0));
  EXPECT_FALSE(GpuHasMemory(0, 1));
}

}  // namespace
}  // namespace cairn::spec
