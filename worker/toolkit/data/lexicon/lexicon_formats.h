// The two families of lexicon files. ReadLexicon tidies what they give.
#pragma once
#include "storage/files/file.h"
#include "worker/toolkit/data/lexicon/pronunciation.h"

namespace cairn::data {

absl::StatusOr<Lexicon> ReadBlissLexicon(const fs::path& path);
// An entry on each line.
absl::StatusOr<Lexicon> ReadLexiconLines(const fs::path& path);

}  // namespace cairn::data
