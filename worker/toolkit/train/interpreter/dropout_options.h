// What the fused dropout does, on a CPU and on a GPU alike.
#pragma once

namespace cairn::train {

struct DropoutOptions {
  double rate = 0;
  bool applies_silu = false;  // To the values, before they are dropped.
  double scale = 1;           // Multiplies the result, before a residual is added.
};

}  // namespace cairn::train
