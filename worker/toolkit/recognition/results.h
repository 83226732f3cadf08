// What a `recognize` job has found, and its files.
#pragma once

#include <cstdint>
#include <span>
#include <string>
#include <vector>

#include "worker/toolkit/recognition/ctm.h"

namespace cairn::recognition {

// One hypothesis for an utterance.
struct HeardText {
  std::string text;
  double score = 0;
  double acoustic_score = 0;
};

// What a search has recognised in one utterance.
struct Heard {
  // Adds what was heard in a part of the utterance that starts at this frame. An utterance of
  // several parts has only its best text.
  void Append(Heard part, int64_t first_frame);

  std::vector<HeardText> texts;  // At least one, best first.
  std::vector<TimedWord> words;  // Of the best.
};

// One utterance's lines in each of the files.
struct Found {
  // `index` is its place in the data, and `frame_seconds` is for the frames that were searched.
  static Found Of(int64_t index, const formats::Utterance& utterance,
                  std::optional<double> frame_seconds, const Heard& heard);

  int64_t index = 0;
  std::string hypothesis;
  std::string nbest;
  bool has_times = false;
  std::vector<CtmLine> ctm;
};

// Writes hypotheses.jsonl, hypotheses.ctm and nbest.jsonl into the current folder. A shard also
// writes found.jsonl.
absl::Status WriteResults(std::vector<Found> found, bool is_shard);

// Writes those three files from the found.jsonl of every shard.
absl::Status Merge(std::span<const fs::path> shards);

}  // namespace cairn::recognition
