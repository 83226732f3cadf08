// The larger parameters of the kind `train`, each declared in one of train_*.cc.
#pragma once

#include "proto/spec/schema.h"

namespace cairn::spec {

inline Param Fraction(std::string name, std::string help, double default_value) {
  return Float(std::move(name), std::move(help)).Default(default_value).AtLeast(0).AtMost(1);
}

Param Layer();
// What the layer `transformer` and the attention decoder share, with these two defaults.
std::vector<Param> TransformerParams(int blocks, const char* positions);
// `first`, and then what `features` and the front end `log_mel` share.
std::vector<Param> LogMelParams(std::vector<Param> first);
Param FrontEnd();
Param SpeedPerturbation();
// Whether the data, its front end and the labels suit each other.
absl::Status CheckData(const Json& params);
Param Labels();
Param TrainSets();
Param DevSets();
// Whether those, `train` and `dev` go together, and have alignments if the labels need them.
absl::Status CheckSets(const Json& params);
Param Batch();
Param SpecAugment();
Param Loss();
Param Optimizer();
absl::Status CheckOptimizer(const Json& params);
Param MovingAverage();
Param EarlyStopping();
absl::Status CheckDevWer(const Json& params);
// The hooks `used_scores` and `check_score`.
std::vector<ScoreUse> WatchedScores(const Json& params);
absl::Status CheckTrainingsScore(const Json& params, const ScoreUse& use);

// For the kinds that take a training's checkpoint.
inline Param TrustCode() {
  return Bool("trust_code", "Run the checkpoint's Python code, though no training of yours has")
      .Default(false)
      .Unhashed();
}
Param Schedule();

// Whether the `train` kind's layers, and what its loss asks of them, can be built.
absl::Status CheckLayers(const Json& params);

}  // namespace cairn::spec
