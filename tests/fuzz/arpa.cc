// libFuzzer's entry for the reader of ARPA files and the compact form that it builds.
#include <sys/mman.h>

#include <cmath>
#include <cstdlib>

#include "worker/toolkit/ngram/model.h"

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  using cairn::ngram::Model;
  static const std::string kPath = "/proc/self/fd/" + std::to_string(memfd_create("arpa", 0));
  if (!cairn::WriteFile(kPath, {reinterpret_cast<const char*>(data), size}).ok()) std::abort();
  const auto opened = Model::Open(kPath);
  if (!opened.ok()) return 0;
  const Model& model = **opened;
  Model::State state = model.start();
  for (size_t i = 0; i < size; ++i) {
    const int32_t word = data[i] % model.word_count();
    const Model::Step step = model.Score(state, word);
    if (!std::isfinite(step.log10_probability) || model.Find(model.Word(word)) != word)
      std::abort();
    state = step.next;
  }
  return 0;
}
