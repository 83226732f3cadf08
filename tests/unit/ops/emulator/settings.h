// How the emulated card behaves.
#pragma once

#include <functional>

namespace cairn::emulator {

struct Settings {
  // 0: threads and blocks run in rising order; 1: in falling order; otherwise shuffled by this
  // seed.
  int order = 0;
  int shared_bytes = 48 << 10;
  int multiprocessors = 3;
  float product_factor = 1;  // Anything else makes cuBLAS's products wrong.
  // Runs each kernel, copy and product, and may keep it to run it again.
  std::function<void(const std::function<void()>&)> queue = [](const auto& work) { work(); };
};

Settings& CurrentSettings();

}  // namespace cairn::emulator
