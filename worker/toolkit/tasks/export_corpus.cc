// The `export_corpus` job.
#include "proto/params/corpus/export_corpus.h"

#include <algorithm>
#include <cmath>
#include <set>

#include "absl/strings/str_format.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_replace.h"
#include "absl/strings/str_split.h"
#include "base/status.h"
#include "base/text.h"
#include "storage/formats/datasets/ogg_zip.h"
#include "storage/formats/utterances/origin.h"
#include "worker/toolkit/data/audio/audio.h"
#include "worker/toolkit/tasks/corpora/exported_audio.h"
#include "worker/toolkit/tasks/tasks.h"

namespace cairn::tasks {
namespace {

using formats::Utterance;
using Utterances = std::vector<Utterance>;

constexpr char kExportFolder[] = "export";

// stm

// Two decimals are usual, and a third is written only where it says something.
std::string StmTime(double seconds) {
  return std::llround(seconds * 1000) % 10 == 0 ? absl::StrFormat("%5.2f", seconds)
                                                : absl::StrFormat("%5.3f", seconds);
}

absl::Status WriteStm(const Utterances& utterances, const fs::path& folder) {
  // sclite needs the lines in this order.
  std::multimap<std::tuple<std::string, std::string, double>, std::string> lines;
  data::AudioReader reader;
  for (const size_t place : data::ReadingOrder(utterances)) {
    Utterance utterance = utterances[place];
    if (!utterance.text) return Invalid("'", utterance.id, "' has no transcript for an stm file");
    const formats::Excerpt& excerpt = utterance.excerpt;
    double seconds = 0;
    // A list that states both times needs no audio.
    if (excerpt.start && excerpt.end && !excerpt.duration &&
        excerpt.start->samples + excerpt.end->samples == 0) {
      seconds = excerpt.end->seconds - excerpt.start->seconds;
    } else {
      CAIRN_ASSIGN_OR_RETURN(const auto measured, reader.Measure(utterance));
      const formats::Segment& segment = measured.segment;
      seconds = segment.end ? *segment.end - segment.start : measured.seconds;
      utterance.origin = formats::SettledOrigin(utterance, segment);
    }
    const auto [recording, channel, start] = formats::NistOrigin(utterance);
    const std::string speaker = formats::AsOneWord(utterance.speaker);
    // Without a label, a first word such as <unk> would be taken for one.
    lines.emplace(std::tuple(recording, channel, start),
                  absl::StrCat(recording, " ", channel, " ", speaker.empty() ? recording : speaker,
                               " ", StmTime(start), " ", StmTime(start + seconds), " <d0> ",
                               *utterance.text, "\n"));
  }
  std::string text;
  for (const auto& [key, line] : lines) text += line;
  text += ";; LABEL \"d0\" \"default0\" \"all other segments of category 0\"\n";
  return WriteFileAtomically(folder / "corpus.stm", text);
}

// Lhotse

absl::Status WriteLhotse(const Utterances& utterances, const ExportedAudio& audio,
                         const fs::path& audio_folder, const fs::path& folder) {
  std::string recordings, supervisions;
  for (const auto& [name, file, shape] : audio.recordings) {
    job::Json source = {{"type", "file"}, {"source", (audio_folder / file).native()}};
    for (int channel = 0; channel < shape.channels; ++channel)
      source["channels"].push_back(channel);
    const job::Json line = {{"id", name},
                            {"sources", job::Json::array({source})},
                            {"sampling_rate", shape.sample_rate},
                            {"num_samples", shape.frames},
                            {"duration", shape.seconds()},
                            {"channel_ids", source["channels"]}};
    absl::StrAppend(&recordings, line.dump(), "\n");
  }
  for (size_t i = 0; i < utterances.size(); ++i) {
    const ExportedAudio::Span& span = audio.spans[i];
    job::Json line = {{"id", utterances[i].id},
                      {"recording_id", audio.recordings[span.recording].name},
                      {"start", span.start},
                      {"duration", span.duration},
                      {"channel", span.channels}};
    if (span.channels.size() == 1) line["channel"] = span.channels[0];
    if (utterances[i].text) line["text"] = *utterances[i].text;
    if (!utterances[i].speaker.empty()) line["speaker"] = utterances[i].speaker;
    absl::StrAppend(&supervisions, line.dump(), "\n");
  }
  CAIRN_RETURN_IF_ERROR(WriteFileAtomically(folder / "recordings.jsonl", recordings));
  return WriteFileAtomically(folder / "supervisions.jsonl", supervisions);
}

// Bliss

using FullName = std::vector<std::string>;  // Corpus, subcorpora, recording and segment.

std::string XmlText(std::string_view text) {
  return absl::StrReplaceAll(text,
                             {{"&", "&amp;"}, {"<", "&lt;"}, {">", "&gt;"}, {"\"", "&quot;"}});
}

// The ids, if they are the full names of one Bliss corpus; else nothing.
std::vector<FullName> IdsAsFullNames(const Utterances& utterances, const ExportedAudio& audio) {
  std::vector<FullName> names;
  std::map<FullName, size_t> recordings;
  for (size_t i = 0; i < utterances.size(); ++i) {
    const FullName& name = names.emplace_back(absl::StrSplit(utterances[i].id, '/'));
    const size_t recording = audio.spans[i].recording;
    if (name.size() < 3 || name[0] != names[0][0] || std::ranges::count(name, "") > 0 ||
        utterances[i].origin.recording.empty() ||
        recordings.try_emplace({name.begin(), name.end() - 1}, recording).first->second !=
            recording) {
      return {};
    }
  }
  return names;
}

std::vector<FullName> FullNames(const Utterances& utterances, const ExportedAudio& audio,
                                const std::optional<std::string>& corpus) {
  std::vector<FullName> names = IdsAsFullNames(utterances, audio);
  std::set<FullName> taken;
  for (size_t i = names.size(); i < utterances.size(); ++i) {
    FullName name = {"corpus", audio.recordings[audio.spans[i].recording].name,
                     absl::StrReplaceAll(formats::AsOneWord(utterances[i].id), {{"/", "_"}})};
    while (!taken.insert(name).second) absl::StrAppend(&name[2], "-", i + 1);
    names.push_back(std::move(name));
  }
  for (FullName& name : names) name[0] = corpus.value_or(name[0]);
  return names;
}

class BlissWriter {
 public:
  BlissWriter(const std::string& corpus, const std::set<std::string>& speakers) {
    xml_ = "<?xml version=\"1.0\" encoding=\"utf-8\"?>\n";
    Open("corpus", corpus, "");
    for (const std::string& speaker : speakers)
      Line("<speaker-description name=\"", XmlText(speaker), "\"/>");
  }

  // `name` goes up to the recording. Sections that two calls share are opened once.
  void EnterRecording(const FullName& name, const fs::path& file) {
    size_t shared = 1;
    while (shared < open_.size() && shared + 1 < name.size() &&
           open_[shared] == Section{"subcorpus", name[shared]}) {
      ++shared;
    }
    CloseTo(shared);
    while (open_.size() + 1 < name.size()) Open("subcorpus", name[open_.size()], "");
    Open("recording", name.back(), absl::StrCat(" audio=\"", XmlText(file.native()), "\""));
  }

  void AddSegment(const std::string& name, const Utterance& utterance,
                  const ExportedAudio::Span& span, bool has_tracks) {
    Open("segment", name,
         absl::StrCat(" start=\"", ShortestText(span.start), "\" end=\"", ShortestText(span.end),
                      has_tracks ? absl::StrCat("\" track=\"", span.channels[0]) : "", "\""));
    if (!utterance.speaker.empty()) Line("<speaker name=\"", XmlText(utterance.speaker), "\"/>");
    if (utterance.text) Line("<orth> ", XmlText(*utterance.text), " </orth>");
    CloseTo(open_.size() - 1);
  }

  std::string Finish() && {
    CloseTo(0);
    return std::move(xml_);
  }

 private:
  using Section = std::pair<std::string, std::string>;  // Its element and its name.

  template <typename... Parts>
  void Line(const Parts&... parts) {
    absl::StrAppend(&xml_, std::string(2 * open_.size(), ' '), parts..., "\n");
  }

  void Open(const char* element, const std::string& name, const std::string& attributes) {
    Line("<", element, " name=\"", XmlText(name), "\"", attributes, ">");
    open_.emplace_back(element, name);
  }

  void CloseTo(size_t depth) {
    while (open_.size() > depth) {
      const std::string element = open_.back().first;
      open_.pop_back();
      Line("</", element, ">");
    }
  }

  std::string xml_;
  std::vector<Section> open_;
};

absl::Status WriteBliss(const Utterances& utterances, const ExportedAudio& audio,
                        const params::ExportCorpus& params, const fs::path& folder) {
  const std::vector<FullName> names = FullNames(utterances, audio, params.corpus_name);
  std::set<std::string> speakers;
  std::map<FullName, std::vector<size_t>> recordings;
  for (size_t i = 0; i < utterances.size(); ++i) {
    const Utterance& utterance = utterances[i];
    if (std::ranges::any_of(utterance.id + utterance.speaker + utterance.text.value_or(""),
                            [](unsigned char c) { return c < ' '; })) {
      return Invalid("'", utterance.id, "' has a control character, which XML cannot hold; ",
                     "remove it, as with `replace_words`");
    }
    if (!utterance.speaker.empty()) speakers.insert(utterance.speaker);
    recordings[{names[i].begin(), names[i].end() - 1}].push_back(i);
  }
  BlissWriter writer(names[0][0], speakers);
  for (const auto& [name, places] : recordings) {
    const ExportedAudio::Recording& recording = audio.recordings[audio.spans[places[0]].recording];
    writer.EnterRecording(name, params.path_prefix / recording.file);
    for (const size_t i : places)
      writer.AddSegment(names[i].back(), utterances[i], audio.spans[i],
                        recording.shape.channels > 1);
  }
  return WriteFileAtomically(folder / "corpus.xml", std::move(writer).Finish());
}

}  // namespace

absl::Status RunExportCorpus(job::Job& job) {
  using Format = params::ExportCorpus::Format;
  CAIRN_ASSIGN_OR_RETURN(const auto params, job.Params<params::ExportCorpus>());
  CAIRN_ASSIGN_OR_RETURN(const Utterances utterances, formats::ReadUtterances(params.corpus));
  if (utterances.empty()) return Invalid(params.corpus, " lists no utterance");
  CAIRN_RETURN_IF_ERROR(MakeFolders(kExportFolder));
  absl::PrintF("writing %d utterances\n", utterances.size());
  if (params.format == Format::kStm) return WriteStm(utterances, kExportFolder);
  const bool is_bliss = params.format == Format::kBliss;
  CAIRN_ASSIGN_OR_RETURN(const ExportedAudio audio,
                         ExportAudio(job, utterances, /*mix=*/is_bliss, kExportFolder));
  return is_bliss ? WriteBliss(utterances, audio, params, kExportFolder)
                  : WriteLhotse(utterances, audio, params.path_prefix, kExportFolder);
}

}  // namespace cairn::tasks
