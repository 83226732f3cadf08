// Lists of words with their pronunciations or spellings, as the field's toolkits save them.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "storage/files/file.h"
#include "worker/toolkit/data/lexicon/pronunciation.h"

namespace cairn::data {

// Reads Bliss XML, Kaldi's lexicon.txt and lexiconp.txt, a Sphinx dictionary, flashlight's lexicon
// or a list of words, gzipped or not. It has at least one entry. Errors name the file and the line.
absl::StatusOr<Lexicon> ReadLexicon(const fs::path& path);

}  // namespace cairn::data
