// libFuzzer's entry for lexica and subword-nmt's files. Its seeds are in lexica-seeds.
#include <sys/mman.h>

#include <cstdlib>

#include "absl/strings/str_cat.h"
#include "worker/toolkit/data/labels/byte_pairs.h"
#include "worker/toolkit/data/labels/phonemes.h"
#include "worker/toolkit/data/lexicon/lexicon.h"

namespace cairn::data {
namespace {

// What is read must also be storable in a checkpoint, and spell its own words.
void ReadAsLexicon(const fs::path& file) {
  absl::StatusOr<Lexicon> lexicon = ReadLexicon(file);
  if (!lexicon.ok()) return;
  const auto phonemes = Phonemes::Create(*std::move(lexicon), /*word_ends=*/true);
  if (!phonemes.ok()) return;
  const auto stored = nlohmann::json::parse(phonemes->ToJson().dump());
  if (Phonemes::FromJson(stored).value().ToJson() != stored) std::abort();
  std::vector<std::string> unknown;
  for (const Pronunciation& entry : phonemes->lexicon().entries)
    phonemes->Encode(entry.word, unknown);
  if (!unknown.empty()) std::abort();
}

void ReadAsBytePairs(const fs::path& file, std::string_view bytes) {
  BytePairs::ParseVocab(bytes, "vocab").IgnoreError();
  const auto pairs = BytePairs::Create(std::string(bytes), file.native(), {"A", "A@@", "AB@@"});
  std::vector<std::string> unknown;
  if (pairs.ok()) pairs->Encode(bytes, unknown);
}

}  // namespace
}  // namespace cairn::data

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  static const std::string file = absl::StrCat("/proc/self/fd/", memfd_create("lexicon", 0));
  const std::string_view bytes(reinterpret_cast<const char*>(data), size);
  if (!cairn::WriteFile(file, bytes).ok()) std::abort();
  cairn::data::ReadAsLexicon(file);
  cairn::data::ReadAsBytePairs(file, bytes);
  return 0;
}
