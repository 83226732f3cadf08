// An utterance as a corpus lists it: its id, where its audio is, and what was said.
#pragma once

#include <optional>
#include <string>

#include "storage/files/file.h"
#include "storage/formats/utterances/excerpt.h"

namespace cairn::formats {

// Where an utterance lies in its recording, as NIST's stm and ctm files name it.
struct Origin {
  std::string recording;  // If empty, the utterance is a recording of its own, named by its id.
  std::string channel;    // If empty, it is "1".
  double start = 0;       // In seconds.
};

struct Utterance {
  std::string id;      // Unique in its manifest.
  fs::path audio;      // Absolute; empty in a list of transcripts.
  std::string member;  // If not empty, `audio` is a zip archive and this is the entry in it.
  Excerpt excerpt;
  std::optional<std::string> text;  // Words between single spaces.
  std::string speaker;
  // What a recogniser heard, in a file that keeps the reference in `text`, as NeMo's do.
  std::optional<std::string> prediction;
  std::string maybe_prediction;  // The name of another column that could be that.
  Origin origin;
};

}  // namespace cairn::formats
