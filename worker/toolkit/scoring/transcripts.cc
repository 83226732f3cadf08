#include "worker/toolkit/scoring/transcripts.h"

#include <algorithm>
#include <set>

#include "base/status.h"
#include "storage/formats/corpora/transcripts.h"
#include "storage/formats/datasets/ogg_zip.h"
#include "storage/formats/text/text_file.h"
#include "storage/formats/utterances/origin.h"

namespace cairn::scoring {
namespace {

using formats::NistForm;

std::optional<double> EndOf(const formats::Utterance& utterance) {
  const formats::Excerpt& excerpt = utterance.excerpt;
  const auto start = excerpt.start.value_or(formats::Excerpt::Time());
  if (excerpt.end && excerpt.end->samples == 0 && start.samples == 0)
    return utterance.origin.start + (excerpt.end->seconds - start.seconds);
  if (excerpt.duration && excerpt.duration->samples == 0)
    return utterance.origin.start + excerpt.duration->seconds;
  return std::nullopt;
}

absl::Status ReadListed(bool are_hypotheses, Transcripts& side) {
  CAIRN_ASSIGN_OR_RETURN(std::vector<formats::Utterance> listed,
                         formats::ReadTranscripts(side.path));
  const bool has_predictions = are_hypotheses && std::ranges::any_of(listed, [](const auto& one) {
                                 return one.prediction.has_value();
                               });
  if (!listed.empty() && !listed[0].prediction) side.maybe_prediction = listed[0].maybe_prediction;
  for (formats::Utterance& one : listed) {
    if (has_predictions) one.text = one.prediction.value_or("");
    if (!one.text) return Invalid("'", one.id, "' in ", side.path, " has no `text`");
    side.utterances.push_back({.id = one.id,
                               .speaker = one.speaker,
                               .text = *std::move(one.text),
                               .origin = formats::NistOrigin(one),
                               .end = EndOf(one),
                               .has_audio = !one.audio.empty()});
  }
  return absl::OkStatus();
}

absl::Status ReadSegments(std::string_view text, Transcripts& side) {
  CAIRN_ASSIGN_OR_RETURN(const auto lines, formats::ParseStm(text, side.path));
  // The audio is only for listening, so what a corpus would refuse can still be scored.
  formats::UtteranceList corpus;
  formats::AddStm(side.path, text, corpus).IgnoreError();
  formats::LocateStmAudio(fs::path(side.path).parent_path(), corpus);
  std::set<std::string_view> audible;
  for (const formats::Utterance& one : corpus.utterances)
    if (!one.audio.empty()) audible.insert(one.id);
  for (const formats::StmLine& line : lines) {
    side.utterances.push_back({.id = line.id,
                               .speaker = line.speaker,
                               .text = line.text,
                               .line = line.line,
                               .origin = {line.recording, line.channel, line.start},
                               .end = line.end,
                               .has_audio = audible.contains(line.id)});
  }
  return absl::OkStatus();
}

absl::StatusOr<Transcripts> ReadSide(const std::string& path, bool are_hypotheses) {
  Transcripts side = {.path = path};
  // Sphinx's transcriptions look like trn files, but have marks that are no words.
  std::error_code ignored;
  const bool may_be_nist =
      !fs::is_directory(path, ignored) && !formats::IsZipFile(path) && !formats::IsSphinxList(path);
  const absl::StatusOr<std::string> text = may_be_nist ? formats::ReadTextFile(path) : "";
  if (may_be_nist) {
    side.form = formats::NistFormOf(text.ok() ? std::string_view(*text) : "", path,
                                    are_hypotheses ? NistForm::kCtm : NistForm::kStm);
  }
  if (side.form == NistForm::kNone) {
    CAIRN_RETURN_IF_ERROR(ReadListed(are_hypotheses, side));
    return side;
  }
  CAIRN_RETURN_IF_ERROR(text.status());
  if (side.form == NistForm::kCtm) {
    CAIRN_ASSIGN_OR_RETURN(side.timed_words, formats::ParseCtm(*text, path));
  } else if (side.form == NistForm::kStm) {
    CAIRN_RETURN_IF_ERROR(ReadSegments(*text, side));
  } else {
    CAIRN_ASSIGN_OR_RETURN(const auto lines, formats::ParseTrn(*text, path));
    for (const formats::TrnLine& line : lines)
      side.utterances.push_back({.id = line.id, .text = line.text, .line = line.line});
  }
  return side;
}

}  // namespace

std::string Transcripts::Place(const Transcript& utterance) const {
  return utterance.line > 0 ? absl::StrCat(path, ":", utterance.line)
                            : absl::StrCat("'", utterance.id, "' in ", path);
}

absl::StatusOr<Transcripts> ReadReference(const std::string& path) {
  CAIRN_ASSIGN_OR_RETURN(Transcripts reference, ReadSide(path, /*are_hypotheses=*/false));
  if (reference.form != NistForm::kCtm) return reference;
  return Invalid("the reference ", path, " is a ctm file, which has no utterances; give an stm ",
                 "or trn file or a corpus, and the ctm file as the hypotheses");
}

absl::StatusOr<Transcripts> ReadHypotheses(const std::string& path) {
  return ReadSide(path, /*are_hypotheses=*/true);
}

}  // namespace cairn::scoring
