// Words with their times, as NIST's ctm files have them.
#pragma once

#include <optional>
#include <span>
#include <string>
#include <vector>

#include "storage/formats/utterances/utterance.h"

namespace cairn::recognition {

// The whole text of the ctm file, if the data does not say what a frame is.
inline constexpr char kCtmWithoutTimes[] =
    ";; There are no times, since the model's features do not say how long a frame lasts.\n";

struct TimedWord {
  std::string text;  // The words of a lexicon's phrase share its time.
  int64_t first_frame = 0;
  int64_t last_frame = 0;
  std::optional<float> confidence;
};

struct CtmLine {
  std::string recording;
  std::string channel;
  double start = 0;
  std::string rest;  // The duration, the word and any confidence.
};

void AddCtmLines(const formats::Utterance& utterance, std::span<const TimedWord> words,
                 double frame_seconds, std::vector<CtmLine>& lines);

// Sorted by recording, channel and time, as sclite needs it.
std::string CtmText(std::vector<CtmLine> lines);

}  // namespace cairn::recognition
