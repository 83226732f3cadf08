#include "ops/torch/call.h"

namespace cairn::ops {

std::vector<Operator> AllOperators() {
  std::vector<Operator> all;
  for (const auto family : {CtcOperators, LstmOperators}) {
    for (const Operator& op : family()) all.push_back(op);
  }
  return all;
}

}  // namespace cairn::ops
