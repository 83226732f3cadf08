#include "worker/toolkit/data/labels/vocabulary.h"

#include <sentencepiece_processor.h>

#include <algorithm>
#include <set>

#include "absl/strings/escaping.h"
#include "absl/strings/str_join.h"
#include "absl/strings/strip.h"
#include "base/status.h"
#include "proto/spec/struct_json.h"
#include "storage/formats/text/text_file.h"
#include "worker/toolkit/data/labels/byte_pairs.h"
#include "worker/toolkit/data/labels/label_list.h"
#include "worker/toolkit/data/labels/label_text.h"
#include "worker/toolkit/data/labels/phonemes.h"

namespace cairn::data {
namespace {

constexpr std::string_view kCharacters = "characters";
constexpr std::string_view kSentencePiece = "sentencepiece";

std::vector<std::string_view> Split(std::string_view type, std::string_view text) {
  return type == kCharacters ? formats::SplitCharacters(text) : formats::SplitWords(text);
}

LabelText TextOfSentencePiece(const sentencepiece::SentencePieceProcessor& pieces, int32_t id) {
  if (pieces.IsControl(id)) return {};
  if (pieces.IsUnknown(id)) return TextOfPiece(pieces.DecodeIds({id}), " ");
  const std::string& piece = pieces.IdToPiece(id);
  if (!pieces.IsByte(id)) return TextOfPiece(piece, "▁");
  constexpr size_t kDigitsStart = 3;  // As in <0x41>.
  const auto byte = static_cast<char>(std::stoi(piece.substr(kDigitsStart), nullptr, 16));
  return TextOfPiece(byte == ' ' ? "▁" : std::string(1, byte), "▁");
}

}  // namespace

absl::Status NoTranscript(const Dataset& dataset, std::string_view id) {
  return Invalid("'", id, "' in ", dataset.path().native(),
                 " has no transcript; give the corpus a `text` for each utterance or, for an HDF "
                 "file, use labels of the type `classes`");
}

Vocabulary::Vocabulary(std::string type, std::vector<std::string> labels)
    : type_(std::move(type)), labels_(std::move(labels)) {
  for (int32_t i = 0; i < size(); ++i) {
    index_by_label_.emplace(labels_[i], i);
    texts_.push_back(type_ == kCharacters ? TextOfPiece(labels_[i], " ")
                                          : LabelText{labels_[i], true, true});
  }
  texts_.emplace_back();  // The blank's.
}

absl::StatusOr<Vocabulary> Vocabulary::Collect(const std::string& type, const Dataset& dataset) {
  std::set<std::string> labels;
  for (int64_t i = 0; i < dataset.size(); ++i) {
    CAIRN_ASSIGN_OR_RETURN(const formats::Utterance utterance, dataset.ReadUtterance(i));
    if (!utterance.text) return NoTranscript(dataset, utterance.id);
    for (const std::string_view label : Split(type, *utterance.text)) labels.emplace(label);
  }
  if (labels.empty()) return Invalid("every transcript in ", dataset.path().native(), " is empty");
  return Vocabulary(type, {labels.begin(), labels.end()});
}

absl::StatusOr<Vocabulary> Vocabulary::FromSentencePieceBytes(std::string_view bytes) {
  auto pieces = std::make_shared<sentencepiece::SentencePieceProcessor>();
  if (!pieces->LoadFromSerializedProto(bytes).ok()) {
    return Invalid("this is not a SentencePiece model; give the .model file that spm_train writes");
  }
  std::vector<std::string> labels(pieces->GetPieceSize());
  for (size_t i = 0; i < labels.size(); ++i) labels[i] = pieces->IdToPiece(i);
  Vocabulary vocabulary(std::string(kSentencePiece), std::move(labels));
  for (int32_t i = 0; i < vocabulary.size(); ++i)
    vocabulary.texts_[i] = TextOfSentencePiece(*pieces, i);
  vocabulary.pieces_ = std::move(pieces);
  return vocabulary;
}

absl::StatusOr<Vocabulary> Vocabulary::FromSentencePiece(const fs::path& model) {
  CAIRN_ASSIGN_OR_RETURN(const std::string bytes, ReadFile(model));
  absl::StatusOr<Vocabulary> vocabulary = FromSentencePieceBytes(bytes);
  CAIRN_RETURN_IF_ERROR(WithContext(vocabulary.status(), model.native()));
  return vocabulary;
}

Vocabulary Vocabulary::FromClassNames(std::vector<std::string> names) {
  return {"classes", std::move(names)};
}

absl::StatusOr<Vocabulary> Vocabulary::FromList(const params::ListLabels& params) {
  CAIRN_ASSIGN_OR_RETURN(LabelList list, LabelList::Create(params));
  Vocabulary vocabulary(std::string(params::ListLabels::kType), list.labels());
  for (int32_t i = 0; i < vocabulary.size(); ++i) vocabulary.texts_[i] = list.TextOf(i);
  if (list.blank()) vocabulary.texts_.pop_back();
  vocabulary.list_ = std::make_shared<LabelList>(std::move(list));
  return vocabulary;
}

absl::StatusOr<Vocabulary> Vocabulary::Of(absl::StatusOr<BytePairs> pairs) {
  CAIRN_RETURN_IF_ERROR(pairs.status());
  Vocabulary vocabulary(std::string(params::SubwordNmtLabels::kType), pairs->labels());
  for (int32_t i = 0; i < vocabulary.size(); ++i) {
    std::string_view text = vocabulary.labels_[i];
    const bool ends_word =
        text == BytePairs::kContinues || !absl::ConsumeSuffix(&text, BytePairs::kContinues);
    vocabulary.texts_[i] = IsUnspoken(vocabulary.labels_[i])
                               ? LabelText()
                               : LabelText{std::string(text), false, ends_word};
  }
  vocabulary.pairs_ = std::make_shared<BytePairs>(*std::move(pairs));
  return vocabulary;
}

absl::StatusOr<Vocabulary> Vocabulary::FromSubwordNmt(const params::SubwordNmtLabels& params) {
  return Of(BytePairs::Read(params.codes, params.vocab));
}

absl::StatusOr<Vocabulary> Vocabulary::Of(absl::StatusOr<Phonemes> phonemes) {
  CAIRN_RETURN_IF_ERROR(phonemes.status());
  Vocabulary vocabulary(std::string(params::PhonemesLabels::kType), phonemes->labels());
  vocabulary.phonemes_ = std::make_shared<Phonemes>(*std::move(phonemes));
  return vocabulary;
}

absl::StatusOr<Vocabulary> Vocabulary::FromLexicon(const params::PhonemesLabels& params) {
  CAIRN_ASSIGN_OR_RETURN(Lexicon lexicon, ReadLexicon(params.lexicon));
  absl::StatusOr<Phonemes> phonemes = Phonemes::Create(std::move(lexicon), params.word_ends);
  CAIRN_RETURN_IF_ERROR(WithContext(phonemes.status(), params.lexicon));
  return Of(std::move(phonemes));
}

const Lexicon* Vocabulary::lexicon() const { return phonemes_ ? &phonemes_->lexicon() : nullptr; }

bool Vocabulary::has_variants() const { return phonemes_ && phonemes_->has_variants(); }

std::vector<WordVariants> Vocabulary::Pronounce(std::string_view text) const {
  return phonemes_->Pronounce(text);
}

int32_t Vocabulary::blank_index() const {
  return list_ && list_->blank() ? *list_->blank() : static_cast<int32_t>(size());
}

std::vector<std::string> Vocabulary::WithBlank() const {
  std::vector<std::string> names = labels_;
  if (blank_index() == size()) names.emplace_back("<blank>");
  return names;
}

absl::StatusOr<Vocabulary> Vocabulary::FromJson(const Json& json) {
  if (json.at("type") == params::ListLabels::kType) {
    CAIRN_ASSIGN_OR_RETURN(const auto labels, params::FromJson<params::Labels>(json));
    return FromList(std::get<params::ListLabels>(labels));
  }
  if (json.at("type") == params::PhonemesLabels::kType)
    return Of(Phonemes::FromJson(json.at("lexicon")));
  if (json.at("type") == params::SubwordNmtLabels::kType)
    return Of(BytePairs::Create(json.at("codes"), "its codes", json.at("labels")));
  if (json.at("type") != kSentencePiece) return Vocabulary(json["type"], json.at("labels"));
  std::string bytes;
  if (!absl::Base64Unescape(json.at("model").get<std::string>(), &bytes)) {
    return Invalid("its SentencePiece model is damaged");
  }
  return FromSentencePieceBytes(bytes);
}

Json Vocabulary::ToJson() const {
  if (list_) return params::ToJson(params::Labels(list_->params()));
  Json json = {{"type", type_}, {"labels", labels_}};
  if (pieces_) json["model"] = absl::Base64Escape(pieces_->serialized_model_proto());
  if (pairs_) json["codes"] = pairs_->codes();
  if (phonemes_) json["lexicon"] = phonemes_->ToJson();
  return json;
}

std::vector<int32_t> Vocabulary::Encode(std::string_view text,
                                        std::vector<std::string>& unknown) const {
  if (list_) return list_->Encode(text, unknown);
  if (pairs_) return pairs_->Encode(text, unknown);
  if (phonemes_) return phonemes_->Encode(text, unknown);
  if (pieces_) {
    std::vector<int32_t> ids = pieces_->EncodeAsIds(text);
    if (std::ranges::count(ids, pieces_->unk_id()) == 0) return ids;
    // An unknown piece stands for a whole run of characters.
    const std::vector<std::string> texts = pieces_->EncodeAsPieces(text);
    std::vector<int32_t> spelt;
    for (size_t i = 0; i < ids.size(); ++i) {
      if (ids[i] != pieces_->unk_id()) {
        spelt.push_back(ids[i]);
        continue;
      }
      for (const std::string_view character : formats::SplitCharacters(texts.at(i))) {
        spelt.push_back(kUnknownLabel);
        unknown.emplace_back(character);
      }
    }
    return spelt;
  }
  std::vector<int32_t> indices;
  for (const std::string_view label : Split(type_, text)) {
    if (const auto found = index_by_label_.find(std::string(label));
        found != index_by_label_.end()) {
      indices.push_back(found->second);
    } else {
      indices.push_back(kUnknownLabel);
      unknown.emplace_back(label);
    }
  }
  return indices;
}

std::optional<std::vector<int32_t>> Vocabulary::OwnSpelling(const Pronunciation& entry) const {
  const auto is_space = [](const LabelText& it) { return it.text.empty() && it.breaks_after; };
  const bool marks_starts = pieces_ || (list_ && list_->params().word_boundary == "▁");
  std::vector<int32_t> labels;
  for (const std::string& token : entry.phonemes) {
    const auto found = index_by_label_.find(token);
    const bool is_last = &token == &entry.phonemes.back();
    if (is_last &&
        (found == index_by_label_.end() ? token == "|" : is_space(texts_[found->second])))
      break;
    if (found == index_by_label_.end() || texts_[found->second] == LabelText()) return {};
    if (!labels.empty() || !is_space(texts_[found->second])) labels.push_back(found->second);
  }
  if (labels.empty() || (marks_starts && !texts_[labels.front()].breaks_before) ||
      (pairs_ && !texts_[labels.back()].breaks_after))
    return {};
  const std::string spelt = Decode(labels);
  // Letters may be labels of a model of pieces too, but then each is a word of its own.
  const bool has_same_words = std::ranges::count(spelt, ' ') == std::ranges::count(entry.word, ' ');
  if (spelt == entry.word || (entry.is_spelling && has_same_words)) return labels;
  return {};
}

absl::StatusOr<std::vector<int32_t>> Vocabulary::Spell(const Pronunciation& entry) const {
  if (phonemes_) return phonemes_->Spell(entry);
  if (std::optional<std::vector<int32_t>> own = OwnSpelling(entry)) return *std::move(own);
  std::vector<std::string> unknown;
  std::vector<int32_t> labels = Encode(entry.word, unknown);
  if (unknown.empty() && !labels.empty()) return labels;
  return Invalid("the labels cannot spell the word '", entry.word, "', for '",
                 unknown.empty() ? entry.word : unknown[0], "' has no label");
}

absl::Status Vocabulary::CheckSpells(const Dataset& dataset) const {
  constexpr size_t kMaxNamed = 20;
  std::set<std::string> named;
  std::string first_id;
  int64_t count = 0;
  for (int64_t i = 0; i < dataset.size(); ++i) {
    CAIRN_ASSIGN_OR_RETURN(const formats::Utterance utterance, dataset.ReadUtterance(i));
    if (!utterance.text) return NoTranscript(dataset, utterance.id);
    std::vector<std::string> unknown;
    Encode(*utterance.text, unknown);
    if (!unknown.empty() && count++ == 0) first_id = utterance.id;
    for (const std::string& text : unknown) {
      if (named.size() < kMaxNamed) named.insert(text);
    }
  }
  if (count == 0) return absl::OkStatus();
  const char* remedy =
      list_       ? "see that the list has their case, and that `unit` and `word_boundary` suit it"
      : pairs_    ? "learn the codes and the vocabulary on these transcripts"
      : phonemes_ ? "add these words to the lexicon, in the transcripts' case"
                  : "train SentencePiece on these transcripts with character_coverage=1";
  return Invalid("the labels cannot spell ", count, " of the ", dataset.size(),
                 " transcripts, such as that of '", first_id, "', for '",
                 absl::StrJoin(named, "', '"), "' would be unknown; ", remedy,
                 ", or change them with `replace_words` or `exclude` in `corpus`");
}

std::vector<std::string> Vocabulary::AsPieces() const {
  std::vector<std::string> pieces = WithBlank();
  if (pieces_) return pieces;
  for (int32_t i = 0; i < size(); ++i) {
    if (pairs_) {
      pieces[i] = absl::StrCat(texts_[i].text, texts_[i].breaks_after ? "▁" : "");
      continue;
    }
    const bool is_word =
        list_ ? list_->params().unit == params::ListLabels::Unit::kWords : type_ != kCharacters;
    const bool is_space = list_ ? labels_[i] == list_->params().word_boundary : labels_[i] == " ";
    pieces[i] = absl::StrCat(is_word || is_space ? "▁" : "", is_space ? "" : labels_[i]);
  }
  return pieces;
}

std::string Vocabulary::Decode(std::span<const int32_t> labels) const {
  std::string text;
  if (list_) {
    text = list_->Decode(labels);
  } else if (pieces_) {
    text = pieces_->DecodeIds({labels.begin(), labels.end()});
  } else {
    for (const int32_t label : labels)
      absl::StrAppend(&text, texts_[label].text, texts_[label].breaks_after ? " " : "");
  }
  return formats::CollapseSpaces(text);
}

}  // namespace cairn::data
