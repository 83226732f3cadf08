// The table of all losses, by the `type` that users give and checkpoints store.
#include <algorithm>
#include <array>
#include <variant>

#include "proto/params/parts/loss.h"
#include "worker/toolkit/train/losses/loss_type.h"

// One line for each loss. The name is that of its parameters' struct in params::Loss, and also of
// the function in its own file that returns its LossType.
// clang-format off
#define CAIRN_EACH_LOSS(LOSS) \
  LOSS(AttentionLoss)         \
  LOSS(CrossEntropyLoss)      \
  LOSS(CtcLoss)               \
  LOSS(FullSumLoss)           \
  LOSS(LanguageModelLoss)     \
  LOSS(PythonLoss)            \
  LOSS(TransducerLoss)
// clang-format on

#define CAIRN_DECLARE_LOSS(Name) LossType Name();
#define CAIRN_LOSS_ENTRY(Name) LossEntry{params::Name::kType, Name()},

namespace cairn::train {

CAIRN_EACH_LOSS(CAIRN_DECLARE_LOSS)

namespace {

struct LossEntry {
  std::string_view name;
  LossType type;
};

const LossType* FindLossType(std::string_view name) {
  static const std::array entries = {CAIRN_EACH_LOSS(CAIRN_LOSS_ENTRY)};
  static_assert(std::tuple_size_v<decltype(entries)> == std::variant_size_v<params::Loss>,
                "each loss that proto/spec declares needs a line in CAIRN_EACH_LOSS");
  const auto* found = std::ranges::find(entries, name, &LossEntry::name);
  return found == entries.end() ? nullptr : &found->type;
}

}  // namespace

const LossLayout* FindLossLayout(std::string_view name) {
  const LossType* type = FindLossType(name);
  return type == nullptr ? nullptr : &type->layout;
}

const LossType& LossTypeOf(const Description& description) {
  return *FindLossType(description.loss_name());
}

}  // namespace cairn::train
