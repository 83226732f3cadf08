// Interpolated modified Kneser-Ney, with the results of KenLM's lmplz. The n-grams stay on disk;
// memory holds the words and one sorter's records.
#pragma once

#include <array>
#include <functional>
#include <span>

#include "absl/status/statusor.h"
#include "worker/toolkit/ngram/tape.h"
#include "worker/toolkit/ngram/words.h"

namespace cairn::ngram {

struct EstimateOptions {
  int order = 3;
  // N-grams that occur at most so often are left out. The first number is for unigrams, and the
  // last also for all higher orders. They must not fall.
  std::vector<int64_t> prune;
  size_t memory_bytes = 0;
  fs::path temporary_folder = ".";
};

struct OrderSummary {
  uint64_t seen = 0;  // Distinct n-grams.
  uint64_t kept = 0;
  std::array<float, 3> discounts{};  // Of counts of 1, of 2, and of more.
  bool has_fixed_discounts = false;  // The text is too small or too regular to estimate them.
};

class Estimator {
 public:
  explicit Estimator(EstimateOptions options);
  Estimator(const Estimator&) = delete;

  // Without <s> and </s>. <unk> counts like any word.
  absl::Status AddSentence(std::span<const std::string_view> words);

  // Call Require and KeepCommonest after the last sentence. A required word is in the model even if
  // no sentence has it. With a word that is not kept, all its n-grams are pruned.
  void Require(std::string_view word);
  // Keeps only the `count` commonest words besides the required ones. Of equally common words, the
  // one that came first is kept.
  void KeepCommonest(int64_t count);
  // The share of the sentences' words that are not kept.
  double ShareDropped() const;

  // `progress` is told of each order that is complete.
  absl::StatusOr<std::vector<OrderSummary>> WriteArpa(
      const fs::path& path, const std::function<absl::Status(int order)>& progress) &&;

 private:
  struct WordUse {
    uint64_t count = 0;
    bool is_required = false;
    bool is_dropped = false;
  };

  Cell NumberOf(std::string_view word);
  bool IsPruned(std::span<const Cell> ngram, uint64_t count) const;
  std::vector<Tape> AdjustCounts(Tape counts, std::vector<OrderSummary>& summaries);

  const EstimateOptions options_;
  Scratch scratch_;
  WordTable words_;
  std::vector<WordUse> uses_;
  Sorter counts_;
};

}  // namespace cairn::ngram
