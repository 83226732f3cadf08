// Helpers for an utterance's Origin, which is kept from the first list through corpora and
// features, so that stm and ctm files can name the recording and the time.
#pragma once

#include <nlohmann/json.hpp>
#include <string_view>
#include <vector>

#include "storage/formats/utterances/utterance.h"

namespace cairn::formats {

// The origin as stm and ctm files must have it: with the defaults filled in, and without blanks.
Origin NistOrigin(const Utterance& utterance);

// `text` with '_' between its words.
std::string AsOneWord(std::string_view text);

// NIST's number for a channel, which counts from 1. A mean of several has none.
std::string NistChannel(const std::vector<int>& channels);

// The origin with its start taken from `segment`. A start that a list gives in samples is known in
// seconds only once the recording has been opened.
Origin SettledOrigin(const Utterance& utterance, const Segment& segment);

// Writes the field `origin` of a line in the manifest of a corpus or of features. An utterance that
// is a recording of its own has none.
void AddOrigin(const Origin& origin, nlohmann::json& line);
// Reads that field. Gives nothing if it is missing, or is something else of the same name.
std::optional<Origin> FindOrigin(const nlohmann::json& line);

}  // namespace cairn::formats
