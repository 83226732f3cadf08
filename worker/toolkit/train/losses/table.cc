#include <map>

#include "worker/toolkit/train/losses/loss_type.h"

namespace cairn::train {

LossType AttentionLoss();
LossType CrossEntropyLoss();
LossType CtcLoss();
LossType FullSumLoss();
LossType PythonLoss();
LossType LanguageModelLoss();
LossType TransducerLoss();

const LossType* FindLossType(std::string_view name) {
  static const auto& types = *new std::map<std::string_view, LossType>{
      {"attention", AttentionLoss()},
      {"cross_entropy", CrossEntropyLoss()},
      {"ctc", CtcLoss()},
      {"full_sum", FullSumLoss()},
      {"python", PythonLoss()},
      {"language_model", LanguageModelLoss()},
      {"transducer", TransducerLoss()},
  };
  const auto found = types.find(name);
  return found == types.end() ? nullptr : &found->second;
}

}  // namespace cairn::train
