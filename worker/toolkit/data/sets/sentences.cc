#include "worker/toolkit/data/sets/sentences.h"

#include <fcntl.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cstdlib>
#include <deque>
#include <set>

#include "absl/strings/ascii.h"
#include "base/status.h"
#include "storage/formats/datasets/ogg_zip.h"
#include "storage/formats/text/text_file.h"
#include "worker/toolkit/data/prefetcher.h"

namespace cairn::data {
namespace {

// A longer line is a document or a whole file, and no batch could hold it.
constexpr size_t kMaxSentenceBytes = 1 << 16;

class Sentences : public Dataset {
 public:
  Sentences(const fs::path& path, Descriptor copy) : Dataset(path, {}), copy_(std::move(copy)) {}

  // A record is an id, a line end, and the text, which has none.
  absl::Status Add(std::string_view id, std::string_view text) {
    if (size() == INT32_MAX)
      return Invalid(path().native(), " has more than ", size(), " sentences; use a part of it");
    absl::StrAppend(&unwritten_, id, "\n", text);
    offsets_.push_back(offsets_.back() + std::ssize(id) + 1 + std::ssize(text));
    return unwritten_.size() > kMaxSentenceBytes ? Flush() : absl::OkStatus();
  }

  absl::Status Flush() { return WriteAll(copy_, std::exchange(unwritten_, {}), CopyName()); }

  int64_t size() const override { return std::ssize(offsets_) - 1; }
  int64_t frames(int64_t) const override { return 0; }

  absl::StatusOr<formats::Utterance> ReadUtterance(int64_t index) const override {
    std::string record(offsets_[index + 1] - offsets_[index], '\0');
    if (pread(copy_.get(), record.data(), record.size(), offsets_[index]) != std::ssize(record))
      return FileError(errno, "read", CopyName());
    const size_t end = record.rfind('\n');
    return formats::Utterance{.id = record.substr(0, end), .text = record.substr(end + 1)};
  }

  absl::Status ReadFrames(int64_t, int64_t, std::span<float>) const override {
    return absl::OkStatus();
  }

 private:
  std::string CopyName() const { return "the job's copy of " + path().native(); }

  Descriptor copy_;
  std::string unwritten_;
  std::deque<int64_t> offsets_ = {0};  // It grows without a second copy.
};

class LabelFrames : public Dataset {
 public:
  LabelFrames(std::unique_ptr<Dataset> sentences, const Vocabulary& vocabulary, int64_t classes,
              int32_t start, std::vector<int32_t> lengths)
      : Dataset(sentences->path(), {.dim = 1, .classes = classes}),
        sentences_(std::move(sentences)),
        vocabulary_(vocabulary),
        start_(start),
        lengths_(std::move(lengths)) {}

  int64_t size() const override { return sentences_->size(); }
  int64_t frames(int64_t index) const override { return lengths_[index]; }

  absl::StatusOr<formats::Utterance> ReadUtterance(int64_t index) const override {
    return sentences_->ReadUtterance(index);
  }

  absl::Status ReadFrames(int64_t index, int64_t start, std::span<float> out) const override {
    CAIRN_ASSIGN_OR_RETURN(const formats::Utterance sentence, ReadUtterance(index));
    std::vector<std::string> unknown;
    std::vector<int32_t> labels = vocabulary_.Encode(sentence.text.value_or(""), unknown);
    std::erase(labels, kUnknownLabel);
    labels.insert(labels.begin(), start_);
    std::copy_n(labels.begin() + start, out.size(), out.begin());
    return absl::OkStatus();
  }

 private:
  std::unique_ptr<Dataset> sentences_;
  const Vocabulary& vocabulary_;
  int32_t start_;
  std::vector<int32_t> lengths_;
};

// A sentence may look like a table's header, so a file's name decides.
bool ListsUtterances(const fs::path& path) {
  if (std::error_code ignored; fs::is_directory(path, ignored)) return true;
  fs::path name = absl::AsciiStrToLower(path.filename().native());
  if (name.extension() == ".gz") name = name.stem();
  return std::ranges::any_of(std::array{".jsonl", ".json", ".csv", ".tsv", ".xml", ".stm",
                                        ".fileids", ".transcription", ".trn"},
                             [&](const char* ending) { return name.extension() == ending; });
}

absl::Status ForEachTranscript(const fs::path& path, const SentenceVisitor& visit) {
  CAIRN_ASSIGN_OR_RETURN(const auto utterances, formats::ReadTranscripts(path));
  for (const formats::Utterance& utterance : utterances) {
    if (!utterance.text)
      return Invalid("'", utterance.id, "' in ", path.native(), " has no transcript");
    CAIRN_RETURN_IF_ERROR(visit(utterance.id, *utterance.text));
  }
  return absl::OkStatus();
}

bool LooksLikeAnId(std::string_view word) {
  return std::ranges::any_of(word, absl::ascii_isdigit) &&
         (word.find_first_of("-_") != word.npos || word.starts_with("utt"));
}

absl::Status ForEachLineOfText(const fs::path& path, const SentenceVisitor& visit) {
  constexpr int64_t kLinesWithIds = 10;
  std::set<std::string> ids;
  return formats::ForEachTextLine(
      path, kMaxSentenceBytes, [&](int64_t number, std::string_view line) {
        const std::string text = formats::CollapseSpaces(line);
        if (const std::string_view first = std::string_view(text).substr(0, text.find(' '));
            number <= kLinesWithIds && LooksLikeAnId(first)) {
          ids.emplace(first);
        }
        if (std::ssize(ids) < kLinesWithIds) return visit(absl::StrCat("line ", number), text);
        return Invalid(
            "the lines of ", path.native(), " start with ids such as '", *ids.begin(),
            "', which would count as words; give Kaldi's folder or a corpus, or cut them off");
      });
}

}  // namespace

absl::Status ForEachSentence(const fs::path& path, const SentenceVisitor& visit) {
  bool has_any = false;
  const auto take = [&](std::string_view id, std::string_view text) {
    has_any |= !text.empty();
    return text.empty() ? absl::OkStatus() : visit(id, text);
  };
  CAIRN_RETURN_IF_ERROR(ListsUtterances(path) ? ForEachTranscript(path, take)
                                              : ForEachLineOfText(path, take));
  return has_any ? absl::OkStatus() : Invalid(path.native(), " has no sentences");
}

absl::StatusOr<std::unique_ptr<Dataset>> OpenSentences(const fs::path& path) {
  // Network file systems lack O_TMPFILE.
  std::string name = ".sentences-XXXXXX";
  Descriptor copy(mkostemp(name.data(), O_CLOEXEC));
  if (!copy.is_open() || unlink(name.c_str()) != 0) return FileError(errno, "create", name);
  auto sentences = std::make_unique<Sentences>(path, std::move(copy));
  CAIRN_RETURN_IF_ERROR(ForEachSentence(path, std::bind_front(&Sentences::Add, sentences.get())));
  CAIRN_RETURN_IF_ERROR(sentences->Flush());
  return sentences;
}

absl::StatusOr<SpeltSentences> SpellSentences(std::unique_ptr<Dataset> sentences,
                                              const Vocabulary& vocabulary, int64_t classes,
                                              int32_t start, int threads) {
  constexpr int64_t kAtOnce = 4096;
  std::vector<int32_t> lengths(sentences->size());
  const auto count_part = [&](size_t part) -> absl::StatusOr<SpeltSentences> {
    SpeltSentences counts;
    const auto first = static_cast<int64_t>(part) * kAtOnce;
    for (int64_t i = first; i < std::min(first + kAtOnce, sentences->size()); ++i) {
      CAIRN_ASSIGN_OR_RETURN(const formats::Utterance sentence, sentences->ReadUtterance(i));
      std::vector<std::string> unknown;
      const size_t all = vocabulary.Encode(sentence.text.value_or(""), unknown).size();
      lengths[i] = static_cast<int32_t>(1 + all - unknown.size());
      counts.labels += lengths[i] - 1;
      counts.unknown += std::ssize(unknown);
    }
    return counts;
  };
  SpeltSentences spelt;
  for (Prefetcher<absl::StatusOr<SpeltSentences>> parts((lengths.size() + kAtOnce - 1) / kAtOnce,
                                                        threads, count_part);
       !parts.done();) {
    CAIRN_ASSIGN_OR_RETURN(const SpeltSentences counts, parts.Next());
    spelt.labels += counts.labels;
    spelt.unknown += counts.unknown;
  }
  spelt.dataset = std::make_unique<LabelFrames>(std::move(sentences), vocabulary, classes, start,
                                                std::move(lengths));
  return spelt;
}

}  // namespace cairn::data
