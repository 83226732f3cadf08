// Makes the compact form of an ARPA file, one order at a time.
#include <algorithm>
#include <cmath>
#include <limits>
#include <vector>

#include "absl/strings/str_join.h"
#include "base/status.h"
#include "worker/toolkit/ngram/arpa_reader.h"
#include "worker/toolkit/ngram/image.h"
#include "worker/toolkit/ngram/pages.h"

namespace cairn::ngram {
namespace {

constexpr float kAddedUnknown = -100;
// With its gaps, this many can still be numbered in 32 bits.
constexpr int64_t kMaxNgrams = 3'000'000'000;
constexpr int64_t kMaxWords = 1'000'000'000;

// An n-gram of the order that is being read.
struct PendingNgram {
  uint32_t context;
  uint32_t key;
  float probability;  // NaN if it is only there as the context of longer ones.
  float backoff;

  uint64_t place() const { return uint64_t{context} << 32 | key; }
};

// By order, the words of contexts that the file lacks, one n-gram after another. They may repeat.
using MissingContexts = std::vector<std::vector<int32_t>>;

struct BuiltMemory {
  WordTable words;
  Pages inner;
  Pages leaves;
};

// A short list is searched quickly enough without gaps.
uint64_t SlotsFor(uint64_t children) { return children > 64 ? children + children / 5 : children; }

absl::Status ListedTwice(std::span<const std::string_view> words) {
  return Invalid("'", absl::StrJoin(words, " "),
                 "' is listed a second time, with other numbers; remove one of the two");
}

// Lines are not kept, so the file is read again to find the one at fault.
class RepeatFinder : public ArpaVisitor {
 public:
  explicit RepeatFinder(std::vector<std::string_view> words) : words_(std::move(words)) {}

  absl::Status Add(const ArpaEntry& entry) override {
    if (!std::ranges::equal(entry.words, words_)) return absl::OkStatus();
    const std::pair numbers(entry.log10_probability, entry.log10_backoff);
    if (first_.value_or(numbers) != numbers) return ListedTwice(words_);
    first_ = numbers;
    return absl::OkStatus();
  }

 private:
  std::vector<std::string_view> words_;
  std::optional<std::pair<float, float>> first_;
};

class ImageBuilder : public ArpaVisitor {
 public:
  ImageBuilder(const fs::path& path, MissingContexts added)
      : path_(path), added_(std::move(added)) {}

  // The contexts that the file lacks. If there are any, the image is incomplete, and a new builder
  // that is given them must read the file again.
  MissingContexts& missing() { return missing_; }
  Image Finish() { return {header_, words(), trie_, std::move(memory_)}; }

  absl::Status Begin(std::span<const int64_t> counts) override {
    header_.order = static_cast<int32_t>(counts.size());
    added_.resize(counts.size() + 1);
    most_ = {1};
    uint64_t inner = 1, all = 1;
    for (int order = 1; order <= header_.order; ++order) {
      const uint64_t added = order == 1 ? 1 : added_[order].size() / order;
      most_.push_back(counts[order - 1] + added);
      all += most_[order];
      if (most_[order] > kMaxNgrams || all > kMaxNgrams || most_[1] > kMaxWords) {
        return Invalid("a model can have ", kMaxNgrams, " n-grams and ", kMaxWords,
                       " words at most; prune this one");
      }
      if (!AreLeaves(order)) inner = all;
    }
    const auto bits = [](uint64_t most) { return static_cast<uint32_t>(std::bit_width(most)); };
    header_.widths = {
        .word = bits(most_[1]), .link = bits(SlotsFor(inner)), .child = bits(SlotsFor(all))};
    trie_.layout = RecordLayout(header_.widths);
    CAIRN_ASSIGN_OR_RETURN(
        memory_->inner,
        Pages::Zeros((SlotsFor(inner) + 1) * layout().inner_bytes + Field::kPadding));
    CAIRN_ASSIGN_OR_RETURN(
        memory_->leaves,
        Pages::Zeros(SlotsFor(all - inner) * layout().leaf_bytes + Field::kPadding));
    trie_.inner = memory_->inner.data();
    trie_.leaves = memory_->leaves.data();
    trie_.inner_count = std::numeric_limits<uint32_t>::max();
    return absl::OkStatus();
  }

  absl::Status Add(const ArpaEntry& entry) override {
    if (entry.words.size() == 1) return AddUnigram(entry);
    for (size_t i = 0; i < entry.words.size(); ++i) {
      // Files are sorted, so most words are those of the line before.
      if (words().Word(ngram_[i]) == entry.words[i]) continue;
      const std::optional<int32_t> word = words().Find(entry.words[i]);
      if (!word) {
        return Invalid("'", entry.words[i], "' is not among the 1-grams; add it there, or remove ",
                       "the n-grams that have it");
      }
      ngram_[i] = *word;
      known_nodes_ = std::min(known_nodes_, i);
    }
    AddPending(entry.log10_probability, entry.log10_backoff);
    return absl::OkStatus();
  }

  absl::Status EndOrder(int order) override {
    CAIRN_RETURN_IF_ERROR(order == 1 ? EndUnigrams() : LayOut(order));
    if (!AreLeaves(order)) header_.inner_count = ends_.back();
    header_.leaf_count = ends_.back() - header_.inner_count;
    if (order == header_.order) {
      trie_.inner_count = header_.inner_count;
      return absl::OkStatus();
    }
    CAIRN_ASSIGN_OR_RETURN(pending_, Pages::Zeros(most_[order + 1] * sizeof(PendingNgram)));
    pending_count_ = 0;
    ngram_.resize(order + 1);
    nodes_.resize(order);
    const std::vector<int32_t> added = std::move(added_[order + 1]);
    for (auto words = added.begin(); words != added.end(); words += order + 1) {
      std::copy_n(words, order + 1, ngram_.begin());
      known_nodes_ = 0;
      AddPending(std::numeric_limits<float>::quiet_NaN(), 0);
    }
    return absl::OkStatus();
  }

 private:
  Words words() const { return memory_->words.words(); }
  const RecordLayout& layout() const { return trie_.layout; }
  bool AreLeaves(int order) const { return order == header_.order && order > 1; }
  char* Inner(uint32_t node) const { return memory_->inner.data() + node * layout().inner_bytes; }
  PendingNgram* pending() const { return reinterpret_cast<PendingNgram*>(pending_.data()); }

  void SetInner(uint32_t node, float probability, float backoff) {
    std::memcpy(Inner(node), &probability, sizeof probability);
    std::memcpy(Inner(node + 1) - sizeof backoff, &backoff, sizeof backoff);
  }

  absl::Status AddUnigram(const ArpaEntry& entry) {
    const int32_t count = words().size();
    const int32_t word = memory_->words.Add(entry.words[0]);
    const uint32_t node = Trie::Unigram(word);
    if (word < count && (RecordLayout::Probability(Inner(node)) != entry.log10_probability ||
                         layout().Backoff(Inner(node)) != entry.log10_backoff)) {
      return ListedTwice(entry.words);
    }
    SetInner(node, entry.log10_probability, entry.log10_backoff);
    layout().word.Set(Inner(node), word);
    return absl::OkStatus();
  }

  absl::Status EndUnigrams() {
    for (const auto& [name, word] : {std::pair(kSentenceStart, &header_.sentence_start),
                                     std::pair(kSentenceEnd, &header_.sentence_end)}) {
      *word = words().Find(name).value_or(-1);
      if (*word >= 0) continue;
      return Invalid(path_.native(), " lacks the 1-gram ", name,
                     ", so it cannot score sentences; estimate it with their starts and ends");
    }
    const bool is_upper = !words().Find(kUnknownWord) && words().Find(kUpperUnknownWord);
    const std::string_view unknown = is_upper ? kUpperUnknownWord : kUnknownWord;
    header_.lists_unknown = words().Find(unknown).has_value();
    if (!header_.lists_unknown) CAIRN_RETURN_IF_ERROR(AddUnigram({{&unknown, 1}, kAddedUnknown}));
    header_.unknown = memory_->words.Add(unknown);
    ends_.push_back(Trie::Unigram(words().size()));
    return absl::OkStatus();
  }

  // Adds ngram_, or notes the contexts that it needs first.
  void AddPending(float probability, float backoff) {
    for (size_t& i = known_nodes_; i < nodes_.size(); ++i) {
      nodes_[i] = i == 0 ? Trie::Unigram(ngram_[0]) : trie_.FindChild(nodes_[i - 1], ngram_[i]);
      if (nodes_[i] != Trie::kRoot) continue;
      missing_.resize(header_.order + 1);
      for (size_t order = i + 1; order < ngram_.size(); ++order) {
        std::vector<int32_t>& listed = missing_[order];
        const std::span context = std::span(ngram_).first(order);
        if (listed.empty() || !std::ranges::equal(std::span(listed).last(order), context))
          listed.insert(listed.end(), context.begin(), context.end());
      }
      return;
    }
    pending()[pending_count_++] = {nodes_.back(), Trie::KeyOf(ngram_.back()), probability, backoff};
  }

  absl::Status RefuseRepeat(const PendingNgram& ngram, int order) const {
    std::vector<std::string_view> names(order);
    names.back() = words().Word(static_cast<int32_t>(Trie::WordOf(ngram.key)));
    uint32_t node = ngram.context;
    for (int i = order - 2; i >= 0; --i) {
      names[i] = words().Word(static_cast<int32_t>(layout().Word(Inner(node))));
      if (i == 0) break;
      uint32_t parent = ends_[i - 1];
      while (layout().first_child.Get(Inner(parent + 1)) <= node) ++parent;
      node = parent;
    }
    RepeatFinder finder(names);
    CAIRN_RETURN_IF_ERROR(ReadArpa(path_, finder));
    return WithContext(ListedTwice(names), path_.native());
  }

  absl::Status SortPending(int order) {
    PendingNgram* const all = pending();
    std::sort(all, all + pending_count_,
              [](const PendingNgram& a, const PendingNgram& b) { return a.place() < b.place(); });
    size_t kept = 0;
    for (const PendingNgram& ngram : std::span(all, pending_count_)) {
      if (kept == 0 || all[kept - 1].place() != ngram.place()) {
        all[kept++] = ngram;
      } else if (PendingNgram& first = all[kept - 1]; std::isnan(first.probability)) {
        first = ngram;
      } else if (!std::isnan(ngram.probability) &&
                 (ngram.probability != first.probability || ngram.backoff != first.backoff)) {
        return RefuseRepeat(ngram, order);
      }
    }
    pending_count_ = kept;
    return absl::OkStatus();
  }

  absl::Status LayOut(int order) {
    CAIRN_RETURN_IF_ERROR(SortPending(order));
    const uint32_t contexts = ends_[order - 2], start = ends_[order - 1];
    // Links lead to states, so all contexts must know whether they are before any is followed.
    uint32_t end = start;
    size_t next = 0;
    for (uint32_t context = contexts; context < start; ++context) {
      const size_t first = next;
      while (next < pending_count_ && pending()[next].context == context) ++next;
      layout().first_child.Set(Inner(context), end);
      layout().is_state.Set(Inner(context), next > first || layout().Backoff(Inner(context)) != 0);
      end += SlotsFor(next - first);
    }
    layout().first_child.Set(Inner(start), end);
    ends_.push_back(end);
    for (size_t first = 0; first < pending_count_; first = next) {
      next = first;
      while (next < pending_count_ && pending()[next].context == pending()[first].context) ++next;
      PlaceChildren({pending() + first, pending() + next}, AreLeaves(order));
      pending_.ReleaseFront(next * sizeof(PendingNgram));
    }
    pending_ = Pages();
    return absl::OkStatus();
  }

  void PlaceChildren(std::span<const PendingNgram> children, bool are_leaves) {
    const char* context = Inner(children[0].context);
    const uint32_t first = layout().first_child.Get(context), slots = SlotsFor(children.size());
    const auto record_at = [&](uint32_t slot) {
      if (!are_leaves) return Inner(first + slot);
      return memory_->leaves.data() + (first + slot - header_.inner_count) * layout().leaf_bytes;
    };
    uint32_t slot = 0, left = children.size();
    const auto leave_gaps_until = [&](uint32_t place) {
      while (slot < place) layout().word.Set(record_at(slot++), layout().word.mask());
    };
    for (const PendingNgram& child : children) {
      leave_gaps_until(std::min(Trie::PlaceOf(child.key, slots), slots - left--));
      const auto word = static_cast<int32_t>(Trie::WordOf(child.key));
      const Trie::Step shorter = trie_.Score(layout().link.Get(context), word);
      const float probability = std::isnan(child.probability)
                                    ? layout().Backoff(context) + shorter.log10_probability
                                    : child.probability;
      char* record = record_at(slot);
      std::memcpy(record, &probability, sizeof probability);
      if (!are_leaves) SetInner(first + slot, probability, child.backoff);
      layout().word.Set(record, word);
      layout().link.Set(record, shorter.next);
      ++slot;
    }
    leave_gaps_until(slots);
  }

  const fs::path& path_;
  MissingContexts added_;
  MissingContexts missing_;
  Image::Header header_;
  std::shared_ptr<BuiltMemory> memory_ = std::make_shared<BuiltMemory>();
  Trie trie_;
  std::vector<uint64_t> most_;        // By order, how many n-grams it may have.
  std::vector<uint32_t> ends_ = {1};  // By order, the node after its last.
  Pages pending_;
  size_t pending_count_ = 0;
  std::vector<int32_t> ngram_;   // The latest.
  std::vector<uint32_t> nodes_;  // Of its prefixes, of which the first known_nodes_ are right.
  size_t known_nodes_ = 0;
};

}  // namespace

absl::StatusOr<Image> Image::Build(const fs::path& arpa) {
  // Pruning can remove an n-gram that is the context of another. That shows only once its order has
  // been laid out, and is rare, so such a file is simply read twice.
  MissingContexts missing;
  for (int pass = 0; pass < 2; ++pass) {
    ImageBuilder builder(arpa, std::exchange(missing, {}));
    CAIRN_RETURN_IF_ERROR(ReadArpa(arpa, builder));
    missing = std::move(builder.missing());
    if (missing.empty()) return builder.Finish();
  }
  return Invalid(arpa.native(), " changed while it was read; run the job again");
}

}  // namespace cairn::ngram
