// Where an utterance lies in its recording, on its way from a list to stm and ctm files.
#pragma once

#include <nlohmann/json.hpp>

#include "storage/formats/manifest.h"

namespace cairn::formats {

// As stm and ctm files must have it: with the defaults filled in, and without blanks.
Origin NistOrigin(const Utterance& utterance);

// `text` with '_' between its words.
std::string AsOneWord(std::string_view text);

// NIST's number for a channel, which counts from 1. A mean of several has none.
std::string NistChannel(const std::vector<int>& channels);

// A start that a list gives in samples is known in seconds only once `segment` is.
Origin SettledOrigin(const Utterance& utterance, const Segment& segment);

// The field `origin` of a line in the manifest of a corpus or of features. An utterance that is a
// recording of its own has none.
void AddOrigin(const Origin& origin, nlohmann::json& line);
// Nothing also if that field is something else of the same name.
std::optional<Origin> FindOrigin(const nlohmann::json& line);

}  // namespace cairn::formats
