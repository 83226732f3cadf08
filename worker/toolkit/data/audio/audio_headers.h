// Compares what the header of an uncompressed recording says with the size of its file. libsndfile
// goes by the smaller of the two, and so takes a part of a recording for all of it.
#pragma once

#include "absl/status/status.h"
#include "worker/toolkit/data/audio/audio_bytes.h"

namespace cairn::data {

// Some programs state 0 bytes of samples when they write WAV to a pipe. This gives such a file the
// size that means "up to the end" to libsndfile, and returns any other as it is.
AudioBytes WithOpenEnd(const AudioBytes& bytes);

// `format` is what libsndfile has found the bytes to be. Formats that state no length pass, as do
// files that were written to a pipe.
absl::Status CheckStatedLength(const AudioBytes& bytes, int format);

}  // namespace cairn::data
