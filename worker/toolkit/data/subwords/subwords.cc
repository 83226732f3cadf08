#include "worker/toolkit/data/subwords/subwords.h"

#include <sentencepiece_processor.h>
#include <sentencepiece_trainer.h>

#include <algorithm>
#include <cmath>
#include <map>
#include <random>

#include "absl/container/flat_hash_map.h"
#include "absl/strings/str_format.h"
#include "base/status.h"
#include "proto/params/text/subwords.h"
#include "storage/formats/text/text_file.h"
#include "worker/toolkit/data/sets/sentences.h"

namespace cairn::data {
namespace {

// SentencePiece needs about 25 bytes of memory for each of these.
constexpr size_t kMaxSampleBytes = 32 << 20;
// It leaves out sentences of more than 4192 bytes.
constexpr size_t kMaxPartBytes = 4000;
constexpr int64_t kSpecialPieces = 3;

// An even sample of a text, and all of the text's characters.
class TextSample {  // NOLINT(bugprone-random-generator-seed): results must repeat.
 public:
  absl::Status Add(std::string_view sentence) {
    for (const std::string_view character : formats::SplitCharacters(sentence)) {
      if (character == "▁" || character == "▅") {
        return Invalid("SentencePiece reserves the character '", character,
                       "'; give text that is not yet split into pieces, and has none");
      }
      if (character != " ") characters_[character] = 0;
    }
    // SentencePiece would pass over its special pieces, and so over characters that occur nowhere
    // else. Cut in two, they are text.
    for (size_t at = 0; (at = sentence.find('<', at)) != sentence.npos;) {
      const std::string_view rest = sentence.substr(++at);
      if (!rest.starts_with("unk>") && !rest.starts_with("s>") && !rest.starts_with("/s>"))
        continue;
      AddParts(sentence.substr(0, std::exchange(at, 0)));
      sentence = rest;
    }
    AddParts(sentence);
    return absl::OkStatus();
  }

  // Adds the characters that the sample has missed. Returns the rare ones, which SentencePiece must
  // be told to keep: it adds up shares in float32, and so reaches a coverage of 1 too early.
  std::string CoverCharacters() {
    constexpr size_t kRareOneIn = 100'000;
    for (const auto& [lot, part] : parts_) {
      for (const std::string_view character : formats::SplitCharacters(part))
        if (character != " ") ++characters_[character];
    }
    std::string rare;
    for (const auto& [character, count] :
         std::map<std::string, size_t>(characters_.begin(), characters_.end())) {
      if (count == 0) parts_.emplace_back(0, character);
      if (count * kRareOneIn < bytes_) rare += character;
    }
    return rare;
  }

  std::vector<std::string> TakeParts() {
    std::vector<std::string> texts;
    for (auto& [lot, part] : std::exchange(parts_, {})) texts.push_back(std::move(part));
    return texts;
  }

  int64_t characters() const { return std::ssize(characters_); }
  double share() const { return share_; }

 private:
  void AddParts(std::string_view text) {
    while (!text.empty()) {
      size_t size = text.size() <= kMaxPartBytes ? text.size() : text.rfind(' ', kMaxPartBytes);
      if (size == text.npos || size == 0) {
        for (size = kMaxPartBytes; (text[size] & 0xc0) == 0x80;) --size;
      }
      AddPart(text.substr(0, size));
      text.remove_prefix(size);
    }
  }

  // Each part draws a random number, its lot, and stays in the sample while that is below `share_`.
  // The share is lowered whenever the sample grows too large.
  void AddPart(std::string_view part) {
    constexpr double kThinning = 0.9;
    const double lot = std::ldexp(static_cast<double>(lots_() >> 11), -53);
    if (lot >= share_) return;
    parts_.emplace_back(lot, part);
    for (bytes_ += Cost(part); bytes_ > kMaxSampleBytes;) {
      share_ *= kThinning;
      std::erase_if(parts_, [&](const auto& it) { return it.first >= share_; });
      bytes_ = 0;
      for (const auto& it : parts_) bytes_ += Cost(it.second);
    }
  }

  // A sentence of one word still takes memory.
  static size_t Cost(std::string_view part) { return std::max<size_t>(part.size(), 16); }

  absl::flat_hash_map<std::string, size_t> characters_;  // With their counts in the sample.
  std::vector<std::pair<double, std::string>> parts_;
  size_t bytes_ = 0;
  double share_ = 1;
  std::mt19937_64 lots_;  // NOLINT: the same text must give the same pieces.
};

absl::StatusOr<std::string> TrainPieces(const params::Subwords& params, TextSample& sample) {
  const std::string rare = sample.CoverCharacters();
  const std::unordered_map<std::string, std::string> options = {
      {"model_type", std::string(NameOf(params.type))},
      {"vocab_size", absl::StrCat(params.size)},
      {"hard_vocab_limit", "false"},
      {"character_coverage", "1"},
      {"required_chars", rare},
      {"normalization_rule_name", "identity"},
      {"num_threads", "1"},  // Their number changes the sums, and so the pieces.
      {"minloglevel", "2"}};
  std::string model;
  const auto status =
      sentencepiece::SentencePieceTrainer::Train(options, sample.TakeParts(), &model);
  if (!status.ok()) return absl::InternalError("SentencePiece failed: " + status.ToString());
  return model;
}

}  // namespace

absl::Status RunSubwords(job::Job& job) {
  CAIRN_ASSIGN_OR_RETURN(const auto params, job.Params<params::Subwords>());
  TextSample sample;
  CAIRN_RETURN_IF_ERROR(
      ForEachSentence(params.text, [&](std::string_view id, std::string_view sentence) {
        const absl::Status added = sample.Add(sentence);
        return added.ok() ? added : WithContext(added, absl::StrCat(params.text, ", ", id));
      }));
  if (const int64_t least = sample.characters() + 1 + kSpecialPieces; params.size < least) {
    return Invalid("size: the text has ", sample.characters(),
                   " different characters, and each needs a piece beside the space, <unk>, <s> and "
                   "</s>; give a size of at least ",
                   least);
  }
  if (sample.share() < 1) {
    absl::PrintF("learning from %.2g%% of the sentences, and all characters\n",
                 100 * sample.share());
  }
  CAIRN_ASSIGN_OR_RETURN(const std::string model, TrainPieces(params, sample));
  sentencepiece::SentencePieceProcessor pieces;
  if (!pieces.LoadFromSerializedProto(model).ok())
    return absl::InternalError("SentencePiece cannot read the model that it made");
  if (pieces.GetPieceSize() < params.size) {
    return Invalid("size: this text yields only ", pieces.GetPieceSize(), " pieces, and not ",
                   params.size, "; give a size of at most ", pieces.GetPieceSize(),
                   ", or more text");
  }
  absl::PrintF("learnt %d pieces over %d characters\n", params.size, sample.characters());
  return WriteFileAtomically("subwords.model", model);
}

}  // namespace cairn::data
