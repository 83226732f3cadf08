// The `corpus` job: it reads its sources, chooses and transcribes utterances, and stores them.
#include "proto/params/corpus/corpus.h"

#include <re2/re2.h>

#include <cmath>

#include "absl/strings/str_format.h"
#include "base/status.h"
#include "storage/formats/corpora/audio_folder.h"
#include "storage/formats/corpora/matched_transcripts.h"
#include "storage/formats/datasets/ogg_zip.h"
#include "worker/toolkit/data/audio/audio.h"
#include "worker/toolkit/tasks/corpora/hold_out.h"
#include "worker/toolkit/tasks/corpora/normalize.h"
#include "worker/toolkit/tasks/corpora/store.h"
#include "worker/toolkit/tasks/tasks.h"

namespace cairn::tasks {
namespace {

using formats::Utterance;
using formats::UtteranceList;

// Null if the parameter is not given.
absl::StatusOr<std::unique_ptr<RE2>> Pattern(const char* name,
                                             const std::optional<std::string>& given) {
  if (!given) return nullptr;
  auto pattern = std::make_unique<RE2>(*given, RE2::Quiet);
  if (!pattern->ok()) return Invalid(name, " is not a regular expression: ", pattern->error());
  return pattern;
}

absl::StatusOr<UtteranceList> ReadSource(const params::Corpus& params, const fs::path& source) {
  if (!params.folder) {
    if (!formats::IsZipFile(source)) return formats::ReadUtteranceList(source);
    CAIRN_ASSIGN_OR_RETURN(std::vector<Utterance> utterances, formats::ReadOggZip(source));
    return UtteranceList{std::move(utterances)};
  }
  CAIRN_ASSIGN_OR_RETURN(UtteranceList list, formats::ScanAudioFolder(source));
  if (list.utterances.empty()) return Invalid("there is no audio file in ", source.native());
  if (params.transcripts) return formats::MatchTranscripts(*params.transcripts, list.utterances);
  if (!params.text_from_id) CAIRN_RETURN_IF_ERROR(formats::ReadLibriSpeechLayout(list).status());
  return list;
}

// Empty unless the audio comes from `folder`.
std::string PathInFolder(const params::Corpus& params, const Utterance& utterance) {
  return params.folder ? formats::NameInFolder(utterance.audio, *params.folder) : "";
}

absl::Status CheckHasAudio(const UtteranceList& list, const std::string& source) {
  CAIRN_RETURN_IF_ERROR(list.CheckRefusals());
  for (const Utterance& utterance : list.utterances) {
    if (!utterance.audio.empty()) continue;
    const auto place = list.places.find(utterance.id);
    return Invalid(place == list.places.end() ? source : place->second, ": the utterance '",
                   utterance.id, "' has no `audio`, and none was found beside the list; give the ",
                   "audio as `folder`, and the list as `transcripts`");
  }
  return absl::OkStatus();
}

// A ctm file names only the recording, so two of one name would be scored as one. This refuses such
// a pair among the joined sources. Parts of one corpus may each have a copy of the same recording,
// so two of equal length pass.
class RecordingNameCheck {
 public:
  absl::Status Add(const Utterance& utterance, size_t source) {
    const std::string& name = utterance.origin.recording;
    if (name.empty()) return absl::OkStatus();
    const Utterance whole{.id = name, .audio = utterance.audio, .member = utterance.member};
    auto& [first, checked] = by_name_.try_emplace(name, whole, source).first->second;
    if (std::exchange(checked, source) == source) return absl::OkStatus();
    CAIRN_ASSIGN_OR_RETURN(const auto earlier, reader_.Measure(first));
    CAIRN_ASSIGN_OR_RETURN(const auto own, reader_.Measure(whole));
    if (earlier.seconds == own.seconds) return absl::OkStatus();
    return Invalid("join[", source, "] and an earlier entry have different recordings called '",
                   name, "'; tell them apart with `prefixes`");
  }

 private:
  data::AudioReader reader_;
  // With the last source that had it.
  std::unordered_map<std::string, std::pair<Utterance, size_t>> by_name_;
};

// The utterances of all sources that `include` and `exclude` leave.
absl::StatusOr<std::vector<Utterance>> ReadSources(const params::Corpus& params) {
  CAIRN_ASSIGN_OR_RETURN(const auto include, Pattern("include", params.include));
  CAIRN_ASSIGN_OR_RETURN(const auto exclude, Pattern("exclude", params.exclude));
  const std::vector<std::string> sources =
      params.join ? *params.join : std::vector{params.folder ? *params.folder : *params.manifest};
  if (params.prefixes && params.prefixes->size() != sources.size())
    return Invalid("prefixes: give one for each entry of `join`");
  std::vector<Utterance> all;
  std::unordered_map<std::string, size_t> source_by_id;
  RecordingNameCheck recording_names;
  std::string example;
  size_t dropped = 0;
  for (size_t i = 0; i < sources.size(); ++i) {
    CAIRN_ASSIGN_OR_RETURN(UtteranceList list, ReadSource(params, sources[i]));
    for (const std::string& note : list.notes) absl::PrintF("%s\n", note);
    if (list.utterances.empty())
      return Invalid(params.transcripts.value_or(sources[i]), ": the manifest lists no utterance");
    const std::string prefix = params.prefixes ? (*params.prefixes)[i] : "";
    example = prefix + list.utterances[0].id;
    dropped += std::erase_if(list.utterances, [&](const Utterance& utterance) {
      const auto is_found = [&](const RE2& pattern) {
        const std::string path = PathInFolder(params, utterance);
        return RE2::PartialMatch(prefix + utterance.id, pattern) ||
               (!path.empty() && RE2::PartialMatch(path, pattern));
      };
      return (include && !is_found(*include)) || (exclude && is_found(*exclude));
    });
    CAIRN_RETURN_IF_ERROR(CheckHasAudio(list, sources[i]));
    for (Utterance& utterance : list.utterances) {
      utterance.id.insert(0, prefix);
      if (!utterance.origin.recording.empty()) utterance.origin.recording.insert(0, prefix);
      if (const auto [first, is_new] = source_by_id.emplace(utterance.id, i); !is_new) {
        return Invalid("join[", first->second, "] and join[", i, "] both have the id '",
                       utterance.id, "'; tell them apart with `prefixes`");
      }
      if (params.join) CAIRN_RETURN_IF_ERROR(recording_names.Add(utterance, i));
      all.push_back(std::move(utterance));
    }
  }
  if (!all.empty()) return all;
  return Invalid("include and exclude leave none of the ", dropped,
                 " utterances, whose ids look like '", example, "'");
}

absl::Status FilterByDuration(const params::Corpus& params, std::vector<Utterance>& utterances) {
  if (!params.min_duration && !params.max_duration) return absl::OkStatus();
  data::AudioReader reader;
  std::vector<double> lengths(utterances.size());
  for (const size_t place : data::ReadingOrder(utterances)) {
    CAIRN_ASSIGN_OR_RETURN(const auto measured, reader.Measure(utterances[place]));
    lengths[place] = measured.seconds;
  }
  std::vector<Utterance> kept;
  for (size_t i = 0; i < lengths.size(); ++i) {
    if (lengths[i] >= params.min_duration.value_or(0) &&
        lengths[i] <= params.max_duration.value_or(lengths[i])) {
      kept.push_back(std::move(utterances[i]));
    }
  }
  if (kept.empty()) {
    return Invalid("min_duration and max_duration leave none of the utterances, which last from ",
                   std::ranges::min(lengths), " s to ", std::ranges::max(lengths), " s");
  }
  absl::PrintF("dropped %d utterances for their duration\n", lengths.size() - kept.size());
  utterances = std::move(kept);
  return absl::OkStatus();
}

// Calls `take` with what the first group of the parameter `name` finds for each utterance.
absl::Status Extract(const char* name, const std::optional<std::string>& given, const char* what,
                     std::vector<Utterance>& utterances,
                     const std::function<std::string(const Utterance&)>& searched,
                     void (*take)(Utterance&, std::string)) {
  CAIRN_ASSIGN_OR_RETURN(const auto pattern, Pattern(name, given));
  if (!pattern) return absl::OkStatus();
  if (pattern->NumberOfCapturingGroups() == 0)
    return Invalid(name, " needs a group in parentheses around the ", what);
  for (Utterance& utterance : utterances) {
    std::string found;
    if (!RE2::PartialMatch(searched(utterance), *pattern, &found)) {
      return Invalid(name, " finds nothing in '", searched(utterance),
                     "'; change it, or drop such utterances with `exclude`");
    }
    take(utterance, std::move(found));
  }
  return absl::OkStatus();
}

absl::Status Annotate(const params::Corpus& params, std::vector<Utterance>& utterances) {
  const auto path = [&](const Utterance& it) { return PathInFolder(params, it); };
  const auto set_text = [](Utterance& it, std::string text) { it.text = std::move(text); };
  const auto set_speaker = [](Utterance& it, std::string name) { it.speaker = std::move(name); };
  CAIRN_RETURN_IF_ERROR(Extract("text_from_id", params.text_from_id, "transcript", utterances,
                                &Utterance::id, set_text));
  CAIRN_RETURN_IF_ERROR(Extract("speaker_from_id", params.speaker_from_id, "speaker", utterances,
                                &Utterance::id, set_speaker));
  CAIRN_RETURN_IF_ERROR(Extract("speaker_from_path", params.speaker_from_path, "speaker",
                                utterances, path, set_speaker));
  for (Utterance& utterance : utterances) {
    if (utterance.text) utterance.text = NormalizeTranscript(*utterance.text, params);
  }
  return absl::OkStatus();
}

absl::Status ReportSummary(job::Job& job, const CorpusSummary& summary, const std::string& prefix) {
  absl::PrintF("%s%d utterances, %d of them with a transcript; %.1f s of audio\n",
               prefix.empty() ? "" : "held out: ", summary.utterances, summary.transcribed,
               summary.seconds);
  CAIRN_RETURN_IF_ERROR(job.ReportValue(prefix + "utterances", summary.utterances));
  CAIRN_RETURN_IF_ERROR(job.ReportValue(prefix + "speakers", summary.speakers));
  return job.ReportValue(prefix + "hours", std::round(summary.seconds / 3600 * 1e6) / 1e6);
}

}  // namespace

absl::Status RunCorpus(job::Job& job) {
  CAIRN_ASSIGN_OR_RETURN(const auto params, job.Params<params::Corpus>());
  CAIRN_ASSIGN_OR_RETURN(std::vector<Utterance> utterances, ReadSources(params));
  CAIRN_RETURN_IF_ERROR(FilterByDuration(params, utterances));
  CAIRN_RETURN_IF_ERROR(Annotate(params, utterances));
  const size_t total = utterances.size();
  if (params.hold_out) {
    CAIRN_ASSIGN_OR_RETURN(const std::vector<Utterance> held,
                           HoldOut(*params.hold_out, utterances));
    CAIRN_ASSIGN_OR_RETURN(const CorpusSummary summary,
                           StoreCorpus(job, held, "held_out", 0, total));
    CAIRN_RETURN_IF_ERROR(ReportSummary(job, summary, "held_out_"));
  }
  CAIRN_ASSIGN_OR_RETURN(const CorpusSummary summary,
                         StoreCorpus(job, utterances, "corpus", total - utterances.size(), total));
  CAIRN_RETURN_IF_ERROR(ReportSummary(job, summary, ""));
  CAIRN_RETURN_IF_ERROR(job.ReportValue("lengths", summary.lengths));
  return job.ReportValue("seconds", summary.seconds);
}

}  // namespace cairn::tasks
