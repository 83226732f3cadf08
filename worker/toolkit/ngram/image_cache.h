// Compact forms that are built once and shared by all jobs (docs/speech/language-models.md).
#pragma once

#include "worker/toolkit/ngram/image.h"

namespace cairn::ngram {

// Maps the file's image from `cache`, after building it there if need be. Any number of processes
// may call it at once. If `cache` cannot be written, it warns and gives an image in memory.
absl::StatusOr<Image> FindOrBuildImage(const fs::path& arpa, const fs::path& cache);

}  // namespace cairn::ngram
