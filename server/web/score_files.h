// What the page of a score needs beyond the calls of client.proto.
#pragma once

#include <string>

#include "client/lib/client.h"

namespace cairn::web {

// The output `word_alignments` of `job`.
absl::StatusOr<std::string> ReadWordAlignments(client::Client& client, const std::string& job);

// The path of what such a job took as its reference. No request can name a file itself.
absl::StatusOr<std::string> FindReference(client::Client& client, const std::string& job);

// One utterance of that reference, as a WAV file.
absl::StatusOr<std::string> DecodeUtterance(const std::string& reference, const std::string& id);

}  // namespace cairn::web
