// libFuzzer's entry for trn, stm, ctm and GLM files, and for the alternatives in a transcript.
#include <cstdlib>

#include "base/text.h"
#include "worker/toolkit/scoring/aligner.h"
#include "worker/toolkit/scoring/timed_words.h"

namespace cairn::scoring {
namespace {

// Whatever is read can be aligned, and with itself word for word.
void AlignWithItself(const Tokens& tokens) {
  Numbering numbering;
  const Network network(tokens, {.optional_words = false, .fragments = true}, numbering);
  for (const auto [right, heard] : Align(network, network, Costs::kSclite))
    if (!Match(network[right], network[heard])) std::abort();
}

void ParseAsEverything(const std::string& text) {
  formats::NistFormOf(text, "");
  formats::ParseTrn(text, "").IgnoreError();
  formats::ParseStm(text, "").IgnoreError();
  if (const auto tokens = ParseNotation(text); tokens.ok()) AlignWithItself(*tokens);

  // Rules come before a form feed, and a ctm file after it.
  const size_t feed = std::min(text.find('\f'), text.size());
  Reading reading = {.has_notation = true};
  if (const auto glm = Glm::Parse(text.substr(0, feed), "", {"ctm", "hyp"}); glm.ok())
    reading.filter = {.glm = *glm, .split_hyphens = true};
  reading.Words(text.substr(feed)).IgnoreError();
  const auto lines = formats::ParseCtm(text.substr(feed), "");
  if (!lines.ok()) return;
  const Transcripts reference = {
      .form = formats::NistForm::kStm,
      .utterances = {{.origin = {"f", "1", 0}, .end = 2}, {.origin = {"f", "1", 2}, .end = 4}}};
  std::vector<std::string> notes;
  const auto heard = AssignWordsByTime(reference, {.timed_words = *lines}, reading, notes);
  for (const auto& tokens : heard.value_or(HeardWords()))
    AlignWithItself(tokens.value_or(Tokens()));
}

}  // namespace
}  // namespace cairn::scoring

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  cairn::scoring::ParseAsEverything(
      cairn::ToValidUtf8({reinterpret_cast<const char*>(data), size}));
  return 0;
}
