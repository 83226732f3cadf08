// The optimisers, and what else decides which weights a training ends with.
#include "base/status.h"
#include "proto/spec/training/parts.h"
#include "proto/spec/training/python_code.h"

namespace cairn::spec {
namespace {

Param Groups() {
  return List("groups", "Settings for some weights; each comes from the first group that gives it",
              Record("", "",
                     {
                         String("match", "A regular expression that is found in their names"),
                         Float("learning_rate_factor", "Their rate over the schedule's")
                             .AtLeast(0)
                             .Optional(),
                         Float("weight_decay", "In place of the optimiser's").AtLeast(0).Optional(),
                         Int("frozen_until", "They stay as they are for so many updates")
                             .AtLeast(0)
                             .Optional(),
                         Bool("frozen", "They are never trained").Optional(),
                     }))
      .Default(Json::array());
}

Param WeightDecay(double usual) {
  return Float("weight_decay", "For each weight whose group has none").Default(usual).AtLeast(0);
}

Param Adam(std::string name, std::string help, double weight_decay, std::vector<Param> more = {}) {
  more.insert(
      more.begin(),
      {
          Float("beta1", "Decay of the gradient's mean").Default(0.9).AtLeast(0).AtMost(0.999999),
          Float("beta2", "Decay of its square's mean").Default(0.999).AtLeast(0).AtMost(0.999999),
          Float("epsilon", "Added to the denominator").Default(1e-8).AtLeast(1e-30),
          WeightDecay(weight_decay),
      });
  more.push_back(Groups());
  return Record(std::move(name), std::move(help), std::move(more));
}

}  // namespace

Param Optimizer() {
  return Variant(
             "optimizer", "How gradients change the weights",
             {
                 Adam("adam", "As torch.optim.Adam", 0.0),
                 Adam("adamw", "As torch.optim.AdamW", 0.01),
                 Adam("radam", "As torch.optim.RAdam", 0.0,
                      {Bool("decoupled_weight_decay", "Decay as AdamW does").Default(false)}),
                 Record(
                     "sgd", "As torch.optim.SGD",
                     {
                         Fraction("momentum", "The share of the last step that is kept", 0),
                         Fraction("dampening", "The share of the gradient that it then drops", 0),
                         Bool("nesterov", "Look ahead along the momentum").Default(false),
                         WeightDecay(0),
                         Groups(),
                     }),
                 Record(
                     "python", "A torch.optim.Optimizer of your own, or any of PyTorch's",
                     {
                         String("factory", "FILE:CLASS or MODULE:CLASS, as in torch.optim:Adagrad"),
                         PythonArguments(),
                         PythonFolder(),
                         Groups(),
                     }),
             })
      .Default({{"type", "adam"}});
}

Param MovingAverage() {
  return Record(
             "moving_average",
             "Evaluate and save an exponential moving average of the weights; {} takes the default",
             {Float("decay", "Its factor in each update")
                  .Default(0.999)
                  .AtLeast(0)
                  .AtMost(0.9999999)})
      .Optional();
}

Param EarlyStopping() {
  return Record("early_stopping", "End before num_epochs once a score no longer falls",
                {
                    Int("patience", "After so many epochs without a new lowest").AtLeast(1),
                    String("key", "The score; by default the dev loss, else the training loss")
                        .Optional(),
                    Float("min_change", "A new lowest must be lower by more than this")
                        .Default(0.0)
                        .AtLeast(0),
                })
      .Optional();
}

absl::Status CheckOptimizer(const Json& params) {
  const Json& optimizer = params["optimizer"];
  if (optimizer["type"] == "sgd") {
    if (optimizer["nesterov"] == true &&
        (optimizer["momentum"] == 0 || optimizer["dampening"] != 0))
      return Invalid("optimizer: nesterov needs a momentum, and no dampening");
    if (optimizer["dampening"] != 0 && optimizer["momentum"] == 0)
      return Invalid("optimizer: dampening needs a momentum");
  }
  if (optimizer["type"] == "python" && !params["average_every"].is_null()) {
    return Invalid(
        "average_every: ranks cannot average the state of a Python optimiser; leave it out, or use "
        "a built-in optimiser");
  }
  return absl::OkStatus();
}

}  // namespace cairn::spec
