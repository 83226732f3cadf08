// What a `corpus` job does to each transcript.
#pragma once

#include <string>
#include <string_view>

#include "proto/params/corpus/corpus.h"

namespace cairn::tasks {

// Applies `normalize` and `replace_words` to well-formed UTF-8. A word is replaced as it was
// written, or else as it is once normalised. What replaces it stays as the user typed it.
std::string NormalizeTranscript(std::string_view text, const params::Corpus& params);

}  // namespace cairn::tasks
