// The schedules of the learning rate.
#include "proto/spec/training/parts.h"

namespace cairn::spec {
namespace {

Param Newbob(const std::string& name, std::string help) {
  std::vector<Param> fields = {
      String("key", "The score to watch; by default the dev loss, else the training loss")
          .Optional(),
      Float("threshold", "The rate decays if the change is above this").Default(-0.01),
      Float("decay", "Its factor then").Default(0.5).AtLeast(0).AtMost(1),
      Float("growth", "Its factor otherwise").Default(1.0).AtLeast(1),
      Float("min_learning_rate", "Where decay ends").Default(0.0).AtLeast(0),
      Int("min_epochs_per_rate", "A rate lasts at least so long").Default(1).AtLeast(1),
  };
  if (name != "newbob_abs") {
    fields.push_back(
        Bool("divide_by_old", "The change is relative to the older score, not the newer")
            .Default(false));
  }
  if (name == "newbob_multi_epoch") {
    fields.insert(
        fields.end(),
        {
            Int("epochs", "How many of the latest changes are averaged").Default(5).AtLeast(1),
            Int("update_interval", "Epochs between decisions; by default `epochs`")
                .AtLeast(1)
                .Optional(),
            Float("growth_threshold", "The rate grows only below this; by default `threshold`")
                .Optional(),
        });
  }
  return Record(name, std::move(help), std::move(fields));
}

}  // namespace

Param Schedule() {
  return Variant(
             "schedule", "How the learning rate changes",
             {
                 Record("constant", "It stays at learning_rate", {}),
                 Record("one_cycle", "It rises to learning_rate and falls again, linearly by step",
                        {
                            Int("epochs", "The cycle's length; later epochs keep the final rate")
                                .AtLeast(1),
                            Fraction("peak_at", "The share of the cycle that rises", 0.3),
                            Fraction("initial_factor", "The first rate over learning_rate", 0.04),
                            Fraction("final_factor", "The last rate over learning_rate", 0.01),
                        }),
                 Record(
                     "piecewise",
                     "Straight lines between points, by step; level before and after them",
                     {List(
                          "points", "In the order of their epochs",
                          Record("", "",
                                 {Float("epoch", "Epochs done, from 0").AtLeast(0),
                                  Float("factor", "The rate there over learning_rate").AtLeast(0)}))
                          .AtLeast(1)}),
                 Record("cosine", "It falls from learning_rate along half a cosine, by step",
                        {
                            Int("epochs", "How long that takes; later epochs keep the final rate")
                                .AtLeast(1),
                            Fraction("final_factor", "The last rate over learning_rate", 0.0),
                        }),
                 Record(
                     "noam",
                     "It rises linearly to learning_rate, then falls with the step's inverse "
                     "square root",
                     {
                         Int("warmup_steps", "The updates until its peak").Default(4000).AtLeast(1),
                         Int("model_size",
                             "With this, learning_rate is a factor on the Transformer paper's "
                             "formula")
                             .AtLeast(1)
                             .Optional(),
                     }),
                 Newbob(
                     "newbob",
                     "It decays when a score's relative change from the epoch before is too small"),
                 Newbob("newbob_abs", "The same with the absolute change"),
                 Newbob("newbob_multi_epoch",
                        "The same with the mean relative change over several epochs"),
             })
      .Default({{"type", "constant"}});
}

}  // namespace cairn::spec
