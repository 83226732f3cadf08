#include "worker/toolkit/data/sets/mixture.h"

#include <gtest/gtest.h>

#include <algorithm>
#include <cmath>
#include <map>
#include <set>

#include "absl/strings/str_cat.h"
#include "worker/toolkit/data/sets/loader.h"

namespace cairn::data {
namespace {

// Its sequences have only ids and lengths.
class Numbered : public Dataset {
 public:
  Numbered(const std::string& name, int64_t size) : Dataset(name, {.dim = 1}), size_(size) {}

  int64_t size() const override { return size_; }
  int64_t frames(int64_t index) const override { return 1 + index % 7; }
  absl::StatusOr<formats::Utterance> ReadUtterance(int64_t index) const override {
    return formats::Utterance{.id = absl::StrCat(path().native(), "/", index)};
  }
  absl::Status ReadFrames(int64_t, int64_t, std::span<float>) const override {
    return absl::OkStatus();
  }

 private:
  int64_t size_;
};

TEST(Mixture, EachSequenceIsSeenAsOftenAsItsWeightSays) {
  for (int64_t seed = 0; seed < 100; ++seed) {
    SCOPED_TRACE(seed);
    Random random(Purpose::kOrder, {seed});
    const std::vector<Numbered> datasets = {
        {"a", 1 + random.UpTo(30)}, {"b", 1 + random.UpTo(30)}, {"c", 1 + random.UpTo(30)}};
    std::vector<std::vector<Piece>> pieces(datasets.size());
    std::ranges::transform(datasets, pieces.begin(), WholeSequences);
    const std::vector<double> weights = {random.UpTo(300) / 100.0, 1, random.UpTo(10) / 10.0};
    std::vector<Mixture::Set> sets(datasets.size());
    for (size_t i = 0; i < sets.size(); ++i) sets[i] = {{&datasets[i]}, &pieces[i], weights[i]};
    const Mixture mixture = Mixture::Create(sets).value();

    std::map<std::string, int> seen;
    for (int64_t pass = 0; pass < 12; ++pass) {
      const std::vector<Piece> drawn = mixture.Draw(seed, pass);
      EXPECT_GE(std::ssize(drawn), mixture.least_pieces());
      std::set<int32_t> sequences;
      for (const Piece& piece : drawn) {
        EXPECT_TRUE(sequences.insert(piece.sequence).second)
            << "a repeat would have the same masks";
        EXPECT_EQ(piece.frames, mixture.dataset().frames(piece.sequence));
        ++seen[mixture.dataset().ReadUtterance(piece.sequence)->id];
      }
      for (size_t i = 0; i < sets.size(); ++i) {
        for (int64_t index = 0; index < datasets[i].size(); ++index) {
          ASSERT_LT(std::abs(seen[datasets[i].ReadUtterance(index)->id] - weights[i] * (pass + 1)),
                    1);
        }
      }
    }
  }
}

TEST(Mixture, OneWholeSetIsDrawnAsItIs) {
  const Numbered dataset("a", 20);
  const std::vector<Piece> pieces = WholeSequences(dataset);
  EXPECT_EQ(Mixture::Create({{{&dataset}, &pieces}})->Draw(3, 5), pieces);
  EXPECT_FALSE(Mixture::Create({{{&dataset}, &pieces, 0.01}}).ok());
}

}  // namespace
}  // namespace cairn::data
