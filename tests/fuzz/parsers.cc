// libFuzzer's entry for the parsers that read untrusted files; tests/fuzz/run builds and runs it.
#include <cstdlib>

#include "storage/formats/checkpoints/pickle.h"
#include "storage/formats/checkpoints/tf_bundle.h"
#include "storage/formats/epochs/learning_rates.h"

namespace cairn::formats {
namespace {

void Require(bool condition) {
  if (!condition) std::abort();
}

// Whatever a parser accepts must also be writable, and then be accepted again.
void ParseAsEverything(std::string_view bytes) {
  if (const auto pickle = ReadPickle(bytes); pickle.ok()) {
    std::vector<TensorType> types;
    types.reserve(pickle->tensors.size());
    for (const PickledTensor& tensor : pickle->tensors) types.push_back(tensor.type);
    Require(ReadPickle(WritePickle(pickle->root, types)).ok());
  }
  if (const auto epochs = ParseLearningRates(bytes); epochs.ok()) {
    const std::string text = FormatLearningRates(*epochs);
    Require(FormatLearningRates(ParseLearningRates(text).value()) == text);
  }
  if (const auto index = ParseBundleIndex(bytes); index.ok()) {
    Require(ParseBundleIndex(FormatBundleIndex(*index)).ok());
  }
}

}  // namespace
}  // namespace cairn::formats

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  cairn::formats::ParseAsEverything({reinterpret_cast<const char*>(data), size});
  return 0;
}
