// PyPI's LibTorch contains Gloo but not its headers. These declare the little that
// ProcessGroupGloo.hpp mentions; nothing here is ever instantiated by cairn.
#pragma once

#include <chrono>

namespace gloo {

class Context {
 public:
  void setTimeout(std::chrono::milliseconds timeout);
};

}  // namespace gloo
