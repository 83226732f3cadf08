// What training and recognition decide without LibTorch.
#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <cmath>
#include <map>

#include "proto/spec/struct_json.h"
#include "worker/toolkit/data/batching.h"
#include "worker/toolkit/data/features/spec_augment.h"
#include "worker/toolkit/train/bookkeeping/run_folder.h"
#include "worker/toolkit/train/bookkeeping/schedule.h"

namespace cairn::train {
namespace {

using data::Piece;
using ::testing::DoubleEq;
using ::testing::ElementsAre;
using ::testing::Pointwise;
using Json = nlohmann::json;

std::vector<Piece> Sequences(int count) {
  data::Random random(data::Purpose::kOrder, {0});
  std::vector<Piece> pieces(count);
  for (int i = 0; i < count; ++i) pieces[i] = {i, 0, static_cast<int32_t>(1 + random.UpTo(99))};
  return pieces;
}

int64_t PaddedFrames(const std::vector<Piece>& batch) {
  return std::ssize(batch) * std::ranges::max(batch, {}, &Piece::frames).frames;
}

TEST(Batching, SubEpochsSeeEachSequenceOnceWithinTheLimits) {
  const data::BatchOptions options{
      .max_sequences = 8, .max_frames = 90, .sort_window = 50, .sub_epochs = 3};
  std::vector<Piece> seen;
  for (int epoch = 4; epoch <= 6; ++epoch) {
    for (const auto& batch : data::PlanEpoch(Sequences(500), options, 1, epoch)) {
      EXPECT_LE(batch.size(), 8);
      EXPECT_TRUE(PaddedFrames(batch) <= 90 || batch.size() == 1);
      for (int rank = 0; rank < 3; ++rank) {
        std::ranges::copy(data::ShareOf(batch, rank, 3), std::back_inserter(seen));
      }
    }
  }
  std::ranges::sort(seen, {}, &Piece::sequence);
  EXPECT_EQ(seen, Sequences(500));
  EXPECT_NE(data::PlanEpoch(seen, options, 1, 1), data::PlanEpoch(seen, options, 1, 4));
  EXPECT_NE(data::PlanEpoch(seen, options, 1, 1), data::PlanEpoch(seen, options, 2, 1));
}

TEST(Batching, SortingSavesPadding) {
  const auto waste = [](int64_t window) {
    double padded = 0;
    for (const auto& batch : data::PlanEpoch(Sequences(2000), {.sort_window = window}, 1, 1)) {
      padded += PaddedFrames(batch);
    }
    return padded / data::CountFrames(Sequences(2000));
  };
  EXPECT_GT(waste(1), 1.8);
  EXPECT_LT(waste(500), 1.1);
}

TEST(Batching, ChunksEndWithTheSequence) {
  EXPECT_THAT(data::CutIntoChunks({{{7, 0, 9}, {8, 0, 2}}}, 4, 3),
              ElementsAre(Piece{7, 0, 4}, Piece{7, 3, 4}, Piece{7, 6, 3}, Piece{8, 0, 2}));
}

TEST(SpecAugment, MasksReachTheirLimitsAndHoldTheMean) {
  const auto most_masked = [](const data::SpecAugment& masks) {
    int64_t most = 0;
    for (int seed = 0; seed < 300; ++seed) {
      std::vector<float> frames(20 * 5, 1);
      std::fill_n(frames.begin(), 10 * 5, 3);
      masks.Apply(frames, 5, data::Random(data::Purpose::kMasks, {seed}));
      most = std::max<int64_t>(most, std::ranges::count(frames, 2));
    }
    return most;
  };
  EXPECT_EQ(most_masked({.time_masks = 2, .max_time_width = 3}), 2 * 3 * 5);
  EXPECT_EQ(most_masked({.time_masks = 1, .max_time_width = 30, .max_time_fraction = 0.2}), 4 * 5);
  EXPECT_EQ(most_masked({.feature_masks = 1, .max_feature_width = 2}), 2 * 20);
  EXPECT_EQ(most_masked({.feature_masks = 1, .max_feature_width = 99}), 5 * 20);
}

Schedule Make(const Json& options, int warmup_steps = 0) {
  const params::Train train = {.learning_rate = 1,
                               .schedule = params::FromJson<params::Schedule>(options).value(),
                               .warmup_steps = warmup_steps};
  return Schedule::Create(train, {"dev"}).value();
}

double RateAt(Schedule schedule, double epochs, int step = 1) {
  schedule.StartEpoch(1 + static_cast<int>(epochs), {});
  return schedule.Rate(epochs - std::floor(epochs), step);
}

TEST(Schedule, LinesBetweenPoints) {
  const Schedule cycle = Make(R"({"type": "one_cycle", "epochs": 10, "peak_at": 0.2,
                                  "initial_factor": 0.2, "final_factor": 0.1})"_json);
  EXPECT_THAT((std::vector{RateAt(cycle, 0), RateAt(cycle, 0.5), RateAt(cycle, 2), RateAt(cycle, 6),
                           RateAt(cycle, 99)}),
              Pointwise(DoubleEq(), {0.2, 0.4, 1.0, 0.55, 0.1}));
  const Schedule steps = Make(R"({"type": "piecewise", "points": [
      {"epoch": 2, "factor": 1}, {"epoch": 2, "factor": 0.5}]})"_json,
                              /*warmup_steps=*/4);
  EXPECT_THAT((std::vector{RateAt(steps, 0, 1), RateAt(steps, 1.9, 4), RateAt(steps, 2, 9)}),
              ElementsAre(0.25, 1, 0.5));
}

TEST(Schedule, Cosine) {
  const Schedule cosine = Make(R"({"type": "cosine", "epochs": 3, "final_factor": 0.2})"_json);
  EXPECT_THAT((std::vector{RateAt(cosine, 0), RateAt(cosine, 1), RateAt(cosine, 1.5),
                           RateAt(cosine, 3), RateAt(cosine, 4.5)}),
              Pointwise(DoubleEq(), {1.0, 0.8, 0.6, 0.2, 0.2}));
  EXPECT_DOUBLE_EQ(
      RateAt(Make(R"({"type": "cosine", "epochs": 2})"_json, /*warmup_steps=*/4), 1, 2), 0.25);
}

TEST(Schedule, NoamIsTheTransformerPapersFormula) {
  const Schedule paper = Make(R"({"type": "noam", "model_size": 512})"_json);
  for (const int step : {1, 100, 3999, 4000, 4001, 100'000}) {
    const double rate =
        std::pow(512, -0.5) * std::min(std::pow(step, -0.5), step * std::pow(4000, -1.5));
    EXPECT_NEAR(RateAt(paper, 7, step), rate, 1e-12 * rate);
  }
  const Json options = R"({"type": "noam", "warmup_steps": 10})"_json;
  EXPECT_THAT((std::vector{RateAt(Make(options), 0, 1), RateAt(Make(options), 0, 10),
                           RateAt(Make(options), 0, 40)}),
              Pointwise(DoubleEq(), {0.1, 1.0, 0.5}));
  EXPECT_ANY_THROW(Make(options, /*warmup_steps=*/10));
}

formats::LearningRates History(const std::vector<double>& scores) {
  formats::LearningRates history;
  for (const double score : scores)
    history.emplace(history.size() + 1, formats::EpochScores{.scores = {{"dev", score}}});
  return history;
}

// For each epoch that has a score, and the next.
std::vector<double> NewbobRates(const Json& changes, const std::vector<double>& scores) {
  Json options = {{"type", "newbob"}};
  options.update(changes);
  Schedule schedule = Make(options);
  std::vector<double> rates;
  for (int epoch = 1; epoch <= std::ssize(scores) + 1; ++epoch) {
    schedule.StartEpoch(epoch, History(scores));
    rates.push_back(schedule.Rate(0, 1));
  }
  return rates;
}

TEST(Schedule, Newbob) {
  EXPECT_THAT(NewbobRates({{"growth", 2}}, {100, 99.5, 50, 0, 0, NAN}),
              ElementsAre(1, 1, 0.5, 1, 2, 1, 0.5));
  EXPECT_THAT(NewbobRates({{"type", "newbob_abs"}}, {100, 99.5, 99.5}), ElementsAre(1, 1, 1, 0.5));
  EXPECT_THAT(NewbobRates({{"threshold", -0.7}}, {2, 1}), ElementsAre(1, 1, 1));
  EXPECT_THAT(NewbobRates({{"threshold", -0.7}, {"divide_by_old", true}}, {2, 1}),
              ElementsAre(1, 1, 0.5));
  EXPECT_THAT(NewbobRates({{"min_epochs_per_rate", 2}, {"min_learning_rate", 0.3}}, {1, 1, 1, 1}),
              ElementsAre(1, 1, 0.5, 0.5, 0.3));
  EXPECT_THAT(
      NewbobRates(
          {{"type", "newbob_multi_epoch"}, {"epochs", 2}, {"growth", 2}, {"growth_threshold", -1}},
          {8, 8, 5, 5, 1, 1}),
      ElementsAre(1, 1, 0.5, 0.5, 0.5, 0.5, 1));
  EXPECT_ANY_THROW(NewbobRates({{"key", "misspelt"}}, {}));
}

TEST(Retention, SparesTheListedTheLastAndTheBestOfThoseSaved) {
  const Retention retention{
      .num_epochs = 20, .save_interval = 2, .keep_epochs = {{3}}, .keep_last = 1, .keep_best = 1};
  EXPECT_THAT(retention.Kept(History({0, NAN, 9, 2, 1, 3, 9, 9, 9})), ElementsAre(3, 4, 8));
}

}  // namespace
}  // namespace cairn::train
