// The shell commands that Kaldi's wav.scp and Lhotse's recordings give in place of a file. They are
// never run: cairn works out which file, channels and span a command gives, and reads those itself.
#pragma once

#include <string>
#include <string_view>

#include "storage/formats/utterances/excerpt.h"

namespace cairn::formats {

struct AudioCommand {
  std::string file;
  // If set, the command gives one channel: the mean of these, or of all if there are none.
  std::optional<std::vector<int>> channels;
  double start = 0;  // In seconds.
  std::optional<double> end;

  // Turns an excerpt of what the command gives, in seconds, into one of `file`.
  absl::Status Apply(Excerpt& excerpt) const;
};

// Takes a pipeline of flac, sph2pipe, sox, ffmpeg and cat. Another sample rate is passed over,
// since features have their own. Whatever else would change the samples is refused by its name.
absl::StatusOr<AudioCommand> ParseAudioCommand(std::string_view command);

}  // namespace cairn::formats
