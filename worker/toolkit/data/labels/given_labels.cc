#include "worker/toolkit/data/labels/given_labels.h"

#include "base/status.h"

namespace cairn::data {

absl::StatusOr<std::optional<Vocabulary>> ReadGivenLabels(const params::Labels& labels) {
  absl::StatusOr<Vocabulary> given;
  if (const auto* pieces = std::get_if<params::SentencepieceLabels>(&labels)) {
    given = Vocabulary::FromSentencePiece(pieces->model);
  } else if (const auto* pairs = std::get_if<params::SubwordNmtLabels>(&labels)) {
    given = Vocabulary::FromSubwordNmt(*pairs);
  } else if (const auto* phonemes = std::get_if<params::PhonemesLabels>(&labels)) {
    given = Vocabulary::FromLexicon(*phonemes);
  } else if (const auto* list = std::get_if<params::ListLabels>(&labels)) {
    given = Vocabulary::FromList(*list);
  } else {
    return std::nullopt;
  }
  CAIRN_RETURN_IF_ERROR(WithContext(given.status(), "labels"));
  return *std::move(given);
}

}  // namespace cairn::data
