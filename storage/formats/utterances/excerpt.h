// The part of a recording that an utterance is: a span of time, and some of the channels.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "absl/status/statusor.h"

namespace cairn::formats {

struct RecordingShape {
  int sample_rate = 0;
  int channels = 0;
  int64_t frames = 0;  // Samples of each channel.

  double seconds() const { return static_cast<double>(frames) / sample_rate; }
};

// An excerpt that has been checked against its recording.
struct Segment {
  double start = 0;           // In seconds.
  std::optional<double> end;  // It may lie a little past the recording's.
  std::vector<int> channels;  // Counted from 0. None stands for all.
};

// The part of a recording as a list of utterances states it. Lists are read without their audio, so
// some of it has a meaning only once the recording is known.
struct Excerpt {
  // A time is the sum of some seconds and some samples. They are kept apart, since only the
  // recording says how long a sample lasts.
  struct Time {
    double seconds = 0;
    double samples = 0;

    double InSeconds(int sample_rate) const { return seconds + samples / sample_rate; }
  };

  // A cell of the list that is harmless for some recordings and ambiguous for others, such as a
  // column `track` for a file with one channel or with two. `In` decides which it is.
  struct Doubt {
    enum class About { kLength, kChannel, kChannelCount };

    About about;
    std::string column;
    std::string value;
  };

  std::optional<Time> start;
  std::optional<Time> end;
  std::optional<Time> duration;
  // The seconds that the last written digit of the duration stands for.
  double duration_rounding = 0;
  std::vector<int> channels;
  // Kaldi names a side of the call also for a file that holds that side alone.
  bool mono_has_any_channel = false;
  std::vector<Doubt> doubts;

  // Works out the segment in that recording. Fails if the recording lacks what is asked for, or if
  // it stays unclear what that is.
  absl::StatusOr<Segment> In(const RecordingShape& recording) const;
};

}  // namespace cairn::formats
