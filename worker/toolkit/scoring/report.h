// A score's details, for people and for the dashboard.
#pragma once

#include <array>
#include <nlohmann/json.hpp>
#include <string>

#include "worker/toolkit/scoring/scores.h"

namespace cairn::scoring {

// The rates and the notes, in a few lines.
std::string Summary(const Scores& scores, const Counts& characters, std::array<double, 2> interval);

// The speakers, the commonest errors, and the alignment of each utterance with an error.
std::string TextReport(const Scores& scores);

// The file `word_alignments`, which docs/speech/scoring.md describes.
std::string AlignmentLines(const Scores& scores, const Counts& characters,
                           std::array<double, 2> interval);

nlohmann::json CountsJson(const Counts& counts);

}  // namespace cairn::scoring
