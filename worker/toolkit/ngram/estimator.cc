// The method is that of Heafield and others, "Scalable Modified Kneser-Ney Language Model
// Estimation" (2013). N-grams are kept with their last word first. Sorted so, those with a common
// suffix are neighbours, and each order comes in the sequence of the next lower one.
#include "worker/toolkit/ngram/estimator.h"

#include <algorithm>
#include <bit>
#include <charconv>
#include <cmath>

#include "base/status.h"
#include "worker/toolkit/ngram/arpa_reader.h"

namespace cairn::ngram {
namespace {

// The numbers decide the sequence of the n-grams, so they are lmplz's.
enum : Cell { kUnknownNumber, kStartNumber, kEndNumber };

// What follows the words of a record.
struct AdjustedCount {
  uint64_t count : 63;
  uint64_t is_pruned : 1;
};
struct Interpolation {
  float own;           // The discounted share of the context's counts.
  float lower_weight;  // Of the next lower order's probability.
};
constexpr size_t kValueCells = 2;

// By count from 1 to 4, how many n-grams have it.
using CountsOfCounts = std::array<uint64_t, 5>;

// Chen and Goodman's estimate, in float32 as lmplz has it, so that both give up on the same texts.
void SetDiscounts(const CountsOfCounts& with_count, OrderSummary& summary) {
  const auto n = [&](int count) { return static_cast<float>(with_count[count]); };
  const float ratio = n(1) / (n(1) + 2 * n(2));
  for (int count = 1; count <= 3; ++count) {
    const auto whole = static_cast<float>(count);
    const float discount = whole - (whole + 1) * ratio * n(count + 1) / n(count);
    summary.discounts[count - 1] = discount;
    summary.has_fixed_discounts |= with_count[count] == 0 || discount < 0;
  }
  if (summary.has_fixed_discounts) summary.discounts = {0.5, 1, 1.5};
}

Tape Sorted(Tape tape, Scratch& scratch) {
  Sorter sorter(scratch, tape.cells() - kValueCells, tape.cells());
  for (Tape::Reader in(tape); in.record() != nullptr; in.Advance()) sorter.Add(in.record());
  return std::move(sorter).Finish();
}

struct DiscountedOrder {
  Tape ngrams;    // Those that are kept, each with its Interpolation.
  Tape contexts;  // Each with its back-off weight.
};

// The records of `adjusted` are the context, the last word and the AdjustedCount.
DiscountedOrder Discount(Tape adjusted, const OrderSummary& summary, Scratch& scratch) {
  const size_t order = adjusted.cells() - kValueCells, context = order - 1;
  Tape by_context = Sorted(std::move(adjusted), scratch);
  const auto left_of = [&](AdjustedCount it) -> double {
    const uint64_t count = it.count;
    if (it.is_pruned || count == 0) return 0;
    return static_cast<double>(count) - summary.discounts[std::min<uint64_t>(count, 3) - 1];
  };
  Sorter ngrams(scratch, order, order + kValueCells);
  Tape contexts(scratch, context + 1);
  std::vector<std::pair<Cell, AdjustedCount>> followers;
  std::vector<Cell> record(order + kValueCells);
  for (Tape::Reader in(by_context); in.record() != nullptr; followers.clear()) {
    std::copy_n(in.record(), context, &record[1]);
    double total = 0, taken = 0;
    for (; in.record() != nullptr && std::equal(in.record(), in.record() + context, &record[1]);
         in.Advance()) {
      const auto it = FromCells<AdjustedCount>(in.record() + order);
      followers.emplace_back(in.record()[context], it);
      total += static_cast<double>(it.count);
      taken += static_cast<double>(it.count) - left_of(it);
    }
    const auto weight = static_cast<float>(taken / total);
    ToCells(weight, &record[order]);
    contexts.Append(&record[1]);
    for (const auto& [word, it] : followers) {
      if (it.is_pruned) continue;
      record[0] = word;
      ToCells(Interpolation{static_cast<float>(left_of(it) / total), weight}, &record[order]);
      ngrams.Add(record.data());
    }
  }
  return {std::move(ngrams).Finish(), std::move(contexts)};
}

// The float after `key`, or `otherwise`. Keys are asked for in the tape's sequence.
float SeekValue(Tape::Reader& in, std::span<const Cell> key, float otherwise) {
  while (in.record() != nullptr &&
         std::ranges::lexicographical_compare(std::span(in.record(), key.size()), key)) {
    in.Advance();
  }
  const bool is_there = in.record() != nullptr && std::equal(key.begin(), key.end(), in.record());
  return is_there ? FromCells<float>(in.record() + key.size()) : otherwise;
}

void AppendLogarithm(double value, std::string& text) {
  std::array<char, 32> digits{};
  const float logarithm = value > 0 ? static_cast<float>(std::log10(value)) : kLogOfZero;
  text.append(digits.data(), std::to_chars(digits.begin(), digits.end(), logarithm).ptr);
}

// Writes an order's entries, and gives their probabilities. `lower` has the order's below, and
// `backoffs` is null for the highest.
Tape WriteOrder(Tape ngrams, Tape lower, Tape* backoffs, const Words& words, AtomicFile& file,
                Scratch& scratch) {
  constexpr size_t kBytesAtOnce = 1 << 16;
  const size_t order = ngrams.cells() - kValueCells;
  Tape probabilities(scratch, order + 1);
  Tape::Reader lower_in(lower);
  std::optional<Tape::Reader> backoffs_in;
  if (backoffs != nullptr) backoffs_in.emplace(*backoffs);
  std::string text = absl::StrCat("\n\\", order, "-grams:\n");
  std::vector<Cell> record(order + 1);
  for (Tape::Reader in(ngrams); in.record() != nullptr; in.Advance()) {
    const std::span ngram(in.record(), order);
    const auto [own, lower_weight] = FromCells<Interpolation>(in.record() + order);
    // <s> is never predicted. lmplz makes it certain, so that scoring it changes nothing.
    const float probability =
        ngram[0] == kStartNumber
            ? 1
            : std::min(own + lower_weight * SeekValue(lower_in, ngram.first(order - 1), 0), 1.0F);
    std::ranges::copy(ngram, record.begin());
    ToCells(probability, &record[order]);
    probabilities.Append(record.data());

    AppendLogarithm(probability, text);
    for (size_t i = order; i-- > 0;) {
      text += i + 1 == order ? '\t' : ' ';
      text += words.Word(static_cast<int32_t>(ngram[i]));
    }
    if (backoffs_in) {
      text += '\t';
      AppendLogarithm(SeekValue(*backoffs_in, ngram, 1), text);
    }
    text += '\n';
    if (text.size() < kBytesAtOnce) continue;
    scratch.status.Update(file.Append(text));
    text.clear();
  }
  scratch.status.Update(file.Append(text));
  return probabilities;
}

}  // namespace

Estimator::Estimator(EstimateOptions options)
    : options_(std::move(options)),
      scratch_{options_.temporary_folder, options_.memory_bytes},
      counts_(scratch_, options_.order, options_.order + kValueCells, /*adds_counts=*/true) {
  for (const std::string_view word : {kUnknownWord, kSentenceStart, kSentenceEnd}) Require(word);
}

Cell Estimator::NumberOf(std::string_view word) {
  const Cell number = words_.Add(word);
  if (number == uses_.size()) uses_.emplace_back();
  return number;
}

absl::Status Estimator::AddSentence(std::span<const std::string_view> words) {
  // A shorter n-gram at the sentence's start is filled up with further starts.
  std::vector<Cell> record(options_.order + kValueCells, kStartNumber);
  ToCells(uint64_t{1}, &record[options_.order]);
  for (size_t i = 0; i <= words.size(); ++i) {
    std::shift_right(record.begin(), record.begin() + options_.order, 1);
    record[0] = i < words.size() ? NumberOf(words[i]) : kEndNumber;
    ++uses_[record[0]].count;
    counts_.Add(record.data());
  }
  return scratch_.status;
}

void Estimator::Require(std::string_view word) {
  const Cell number = NumberOf(word);
  uses_[number].is_required = true;
  uses_[number].is_dropped = false;
}

void Estimator::KeepCommonest(int64_t count) {
  std::vector<WordUse*> optional;
  for (WordUse& use : uses_) {
    if (!use.is_required) optional.push_back(&use);
  }
  std::ranges::stable_sort(optional, std::greater(), &WordUse::count);
  for (size_t i = count; i < optional.size(); ++i) optional[i]->is_dropped = true;
}

double Estimator::ShareDropped() const {
  uint64_t all = 0, dropped = 0;
  for (const WordUse& use : uses_) {
    all += use.count;
    if (use.is_dropped) dropped += use.count;
  }
  all -= uses_[kEndNumber].count;
  return static_cast<double>(dropped) / static_cast<double>(std::max<uint64_t>(all, 1));
}

bool Estimator::IsPruned(std::span<const Cell> ngram, uint64_t count) const {
  if (ngram.size() == 1 && uses_[ngram[0]].is_required) return false;
  const std::vector<int64_t>& limits = options_.prune;
  if (!limits.empty() &&
      std::cmp_less_equal(count, limits[std::min(ngram.size(), limits.size()) - 1])) {
    return true;
  }
  return std::ranges::any_of(ngram, [&](Cell word) { return uses_[word].is_dropped; });
}

// Below the highest order, an n-gram counts the distinct words before it, unless it starts a
// sentence. Gives each order's input to Discount.
std::vector<Tape> Estimator::AdjustCounts(Tape counts, std::vector<OrderSummary>& summaries) {
  const size_t highest = options_.order;
  std::vector<Tape> tapes;
  for (size_t order = 1; order <= highest; ++order)
    tapes.emplace_back(scratch_, order + kValueCells);
  std::vector<CountsOfCounts> with_count(highest);
  std::vector<Cell> record(highest + kValueCells);
  const auto write = [&](std::span<const Cell> ngram, uint64_t adjusted, uint64_t occurrences) {
    const size_t order = ngram.size();
    const bool is_pruned = IsPruned(ngram, occurrences);
    std::ranges::rotate_copy(ngram, ngram.begin() + 1, record.begin());
    ToCells(AdjustedCount{adjusted, is_pruned}, &record[order]);
    tapes[order - 1].Append(record.data());
    ++summaries[order - 1].seen;
    summaries[order - 1].kept += !is_pruned;
  };

  // The latest n-gram, and the counts so far of its suffixes by their length less one.
  std::vector<Cell> open;
  std::vector<uint64_t> adjusted(highest), occurrences(highest);
  const auto close_down_to = [&](size_t length, const std::vector<uint64_t>& for_discounts) {
    for (; open.size() > length; open.pop_back()) {
      const size_t i = open.size() - 1;
      write(open, adjusted[i], occurrences[i]);
      if (for_discounts[i] < with_count[i].size()) ++with_count[i][for_discounts[i]];
    }
  };
  for (Tape::Reader in(counts); in.record() != nullptr; in.Advance()) {
    const Cell* words = in.record();
    const std::span ngram(words, std::find(words, words + highest - 1, kStartNumber) + 1);
    const auto count = FromCells<uint64_t>(words + highest);
    const size_t shared = std::ranges::mismatch(open, ngram).in1 - open.begin();
    close_down_to(shared, adjusted);
    if (shared > 0) ++adjusted[shared - 1];
    for (size_t i = 0; i < ngram.size(); ++i) {
      occurrences[i] = count + (i < shared ? occurrences[i] : 0);
      if (i >= shared) adjusted[i] = i + 1 == ngram.size() ? count : 1;
    }
    open.assign(ngram.begin(), ngram.end());
  }
  // For the very last n-gram of each order, lmplz enters the plain count into the discounts. On a
  // small text that changes every probability, so the same is done here.
  close_down_to(0, occurrences);

  for (Cell word = 0; word < uses_.size(); ++word) {
    if (uses_[word].count == 0) write({&word, 1}, 0, 0);
  }
  for (size_t i = 0; i < highest; ++i) SetDiscounts(with_count[i], summaries[i]);
  return tapes;
}

absl::StatusOr<std::vector<OrderSummary>> Estimator::WriteArpa(
    const fs::path& path, const std::function<absl::Status(int order)>& progress) && {
  std::vector<OrderSummary> summaries(options_.order);
  std::vector<Tape> adjusted = AdjustCounts(std::move(counts_).Finish(), summaries);
  CAIRN_RETURN_IF_ERROR(scratch_.status);
  CAIRN_ASSIGN_OR_RETURN(AtomicFile file, AtomicFile::Create(path));
  std::string header = "\\data\\\n";
  for (int i = 0; i < options_.order; ++i)
    absl::StrAppend(&header, "ngram ", i + 1, "=", summaries[i].kept, "\n");
  CAIRN_RETURN_IF_ERROR(file.Append(header));

  // Below the unigrams, all words but <s> are equally likely.
  Tape lower(scratch_, 1);
  const auto uniform = std::bit_cast<Cell>(1 / static_cast<float>(summaries[0].kept - 1));
  lower.Append(&uniform);
  Tape ngrams = Discount(std::move(adjusted[0]), summaries[0], scratch_).ngrams;
  for (int order = 1; order <= options_.order; ++order) {
    std::optional<DiscountedOrder> next;
    if (order < options_.order)
      next = Discount(std::move(adjusted[order]), summaries[order], scratch_);
    // NOLINTNEXTLINE(bugprone-use-after-move): without a next order, this is the last round.
    Tape written = next ? std::exchange(ngrams, std::move(next->ngrams)) : std::move(ngrams);
    lower = WriteOrder(std::move(written), std::move(lower), next ? &next->contexts : nullptr,
                       words_.words(), file, scratch_);
    CAIRN_RETURN_IF_ERROR(scratch_.status);
    CAIRN_RETURN_IF_ERROR(progress(order));
  }
  CAIRN_RETURN_IF_ERROR(file.Append("\n\\end\\\n"));
  CAIRN_RETURN_IF_ERROR(file.Commit());
  return summaries;
}

}  // namespace cairn::ngram
