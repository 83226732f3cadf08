// How a loss of the kind `train` is declared.
//
// To add one, write a function that returns its LossDeclaration in losses.cc, name that function in
// AllLosses there, and run `./dev generate`. The trainer computes it in
// worker/toolkit/train/losses.
#pragma once

#include <string>
#include <vector>

#include "proto/spec/schema.h"

namespace cairn::spec {

// The names of the scores that a loss reports after each epoch, without the "train_" or "dev_"
// ahead of each. With these, a misspelt `key` is refused at submit and not after hours of training.
struct LossScores {
  std::vector<std::string> on_all_data;  // Such as "loss_ctc".
  std::vector<std::string> on_dev_data;  // Such as "error_ctc".
  // Whether there may be further scores "loss_NAME", whose names are known only once it runs.
  bool has_other_losses = false;
};

struct LossDeclaration {
  // A Record with the loss's parameters. Its name is what users write after `type:`.
  Param params;
  // `loss` has those parameters, with defaults filled in. A reference stands as an object.
  // Without this, any score "loss_NAME" is taken to exist.
  LossScores (*scores)(const Json& loss) = nullptr;
  // Whether a greedy search turns the model's outputs into text, so that `dev_wer` can be set.
  bool transcribes = false;
  // Whether the model scores each label and a blank in each frame, so that CTC's search also suits
  // the scores that a `forward` job has stored.
  bool has_ctc_outputs = false;
  // Whether it can learn from labels of the type `alignments`.
  bool takes_alignments = false;
  // Further rules, if it has any. It gets all of the training's parameters, as Kind::check does.
  absl::Status (*check)(const Json& params) = nullptr;
};

const std::vector<LossDeclaration>& AllLosses();

// The declaration for a training's `loss`. Null if a later version of cairn stored the job with a
// loss that this one lacks.
const LossDeclaration* FindLoss(const Json& loss);

// Whether the losses that the trainer reports for `loss` are those that its declaration lists, and
// each has a name of its own. A name is as in "ctc", without "loss_".
absl::Status CheckLossNames(const Json& loss, const std::vector<std::string>& names);

// Whether the trainer counts the errors that the declaration of `loss` lists. `name` is as in
// "ctc", without "error_", and empty if it counts none.
absl::Status CheckErrorName(const Json& loss, const std::string& name);

// The parameter `loss`, which is a variant of all of them.
Param Loss();

// Whether a training's loss suits its labels and passes its own `check`.
absl::Status CheckLoss(const Json& params);

}  // namespace cairn::spec
