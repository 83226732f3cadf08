// What a `recognize` job has found, and its files.
#pragma once

#include <cstdint>
#include <span>
#include <string>
#include <vector>

#include "storage/formats/manifest.h"

namespace cairn::recognition {

struct HeardText {
  std::string text;
  double score = 0;
  double acoustic_score = 0;
};

struct HeardWord {
  std::string text;
  double start = 0;  // These two count the frames that were searched.
  double end = 0;
  float confidence = 0;
};

struct Heard {
  // Adds what was heard in a part of the utterance that starts at this frame. An utterance of
  // several parts has only its best text.
  void Append(Heard part, int64_t first_frame);

  std::vector<HeardText> texts;  // At least one, best first.
  std::vector<HeardWord> words;  // Of the best.
};

// One utterance's lines in each of the files.
struct Found {
  struct TimedLine {
    double start = 0;
    std::string line;
  };

  // `index` is its place in the data.
  static Found Of(int64_t index, const formats::Utterance& utterance, double seconds_per_frame,
                  const Heard& heard);

  int64_t index = 0;
  std::string hypothesis;
  std::string nbest;
  std::string recording;
  std::string channel;
  std::vector<TimedLine> ctm;
};

// Writes hypotheses.jsonl, hypotheses.ctm and nbest.jsonl into the current folder. A shard also
// writes found.jsonl.
absl::Status WriteResults(std::vector<Found> found, bool is_shard);

// Writes those three files from the found.jsonl of every shard.
absl::Status Merge(std::span<const fs::path> shards);

}  // namespace cairn::recognition
