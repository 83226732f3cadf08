// The larger parameters of the kind `train`, and the rules that span them. Each check takes all of
// a training's parameters, as Kind::check does. The losses have a header of their own, losses.h.
#pragma once

#include "proto/spec/schema.h"

namespace cairn::spec {

inline Param Fraction(std::string name, std::string help, double default_value) {
  return Float(std::move(name), std::move(help)).Default(default_value).AtLeast(0).AtMost(1);
}

// data.cc
// Returns `first`, followed by the parameters that the kind `features` and the front end `log_mel`
// share.
std::vector<Param> LogMelParams(std::vector<Param> first);
Param FrontEnd();
Param SpeedPerturbation();
Param Labels();
Param Batch();
Param SpecAugment();
// Whether the data, its front end and the labels suit each other.
absl::Status CheckData(const Json& params);

// sets.cc
Param TrainSets();
Param DevSets();
// Whether these sets, `train` and `dev` go together, and have alignments if the labels need them.
absl::Status CheckSets(const Json& params);

// layers.cc and layer_checks.cc
Param Layer();
// The parameters that the layer `transformer` and the attention decoder share. The arguments are
// the two defaults in which they differ.
std::vector<Param> TransformerParams(int blocks, const char* positions);
// Whether the layers, and what the loss asks of them, can be built.
absl::Status CheckLayers(const Json& params);

// optimizers.cc and schedules.cc
Param Optimizer();
Param MovingAverage();
Param EarlyStopping();
Param Schedule();
absl::Status CheckOptimizer(const Json& params);

// scores.cc
absl::Status CheckDevWer(const Json& params);
// These two are the kind's hooks `used_scores` and `check_score`.
std::vector<ScoreUse> WatchedScores(const Json& params);
absl::Status CheckTrainingsScore(const Json& params, const ScoreUse& use);

}  // namespace cairn::spec
