// The audio files of an exported corpus.
#pragma once

#include <vector>

#include "storage/formats/utterances/utterance.h"
#include "worker/toolkit/job/job.h"

namespace cairn::tasks {

struct ExportedAudio {
  struct Recording {
    std::string name;  // Unique, and without blanks or slashes.
    fs::path file;     // From the export's folder.
    formats::RecordingShape shape;
  };

  struct Span {
    size_t recording = 0;
    double start = 0;  // These three are seconds that are whole samples.
    double end = 0;
    double duration = 0;
    std::vector<int> channels;  // At least one.
  };

  std::vector<Recording> recordings;
  std::vector<Span> spans;  // For each utterance.
};

// Copies each recording once, in a usual format. With `mix`, an utterance that is the mean of
// several channels gets a WAV file of that mean, for a format that can name only one.
absl::StatusOr<ExportedAudio> ExportAudio(job::Job& job,
                                          const std::vector<formats::Utterance>& utterances,
                                          bool mix, const fs::path& folder);

}  // namespace cairn::tasks
