#pragma once

namespace cairn::emulator {

struct Settings {
  // 0: threads and blocks run in rising order; 1: in falling order; otherwise shuffled by this
  // seed.
  int order = 0;
  int shared_bytes = 48 << 10;
  int multiprocessors = 3;
};

Settings& CurrentSettings();

}  // namespace cairn::emulator
