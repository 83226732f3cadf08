#include "worker/agent/gpus/selection.h"

#include <spdlog/spdlog.h>

#include <algorithm>
#include <cstdlib>
#include <set>
#include <string>

#include "absl/strings/ascii.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_split.h"
#include "base/environment.h"
#include "base/status.h"
#include "base/text.h"
#include "worker/agent/gpus/occupants.h"

namespace cairn::worker {
namespace {

template <typename Predicate>
CardList CardsWhere(const std::vector<Card>& machine, const Predicate& matches) {
  CardList cards;
  for (const Card& card : machine) {
    if (matches(card)) cards.push_back(&card);
  }
  return cards;
}

// CUDA takes any start of a UUID that only one card has. A slice also answers to the older form
// MIG-GPU-UUID/INSTANCE/INSTANCE.
CardList CardsWithUuid(const std::vector<Card>& machine, const std::string& name) {
  if (name.starts_with("GPU-")) {
    CardList cards =
        CardsWhere(machine, [&](const Card& it) { return it.whole_uuid.starts_with(name); });
    const bool is_one = !cards.empty() && cards.front()->whole_id == cards.back()->whole_id;
    return is_one ? cards : CardList();
  }
  CardList slices = CardsWhere(machine, [&](const Card& it) {
    return it.is_slice() && name.starts_with("MIG-") &&
           (it.uuid.starts_with(name) ||
            name == absl::StrCat("MIG-", it.whole_uuid, "/", it.gpu_instance, "/",
                                 it.compute_instance));
  });
  return slices.size() == 1 ? slices : CardList();
}

// By default CUDA puts the fastest card first, by a rule that it does not publish, and like cards
// in the order of their bus. Slurm's numbers always follow the bus.
bool NumbersFollowTheBus(const std::vector<Card>& machine) {
  const CardList reachable =
      CardsWhere(machine, [](const Card& it) { return it.cuda_number.has_value(); });
  return EnvironmentVariable("CUDA_DEVICE_ORDER") == "PCI_BUS_ID" ||
         !EnvironmentVariable("SLURM_JOB_ID").empty() ||
         std::ranges::all_of(reachable,
                             [&](const Card* it) { return it->model == reachable[0]->model; });
}

// Empty if CUDA cannot be asked, or sees something that NVML does not.
CardList CardsThatCudaSees(const std::vector<Card>& machine) {
  CardList cards;
  for (const std::string& uuid : AskCudaForUuids()) {
    const CardList same =
        CardsWhere(machine, [&](const Card& it) { return it.uuid.ends_with(uuid); });
    if (same.empty()) return {};
    cards.push_back(same[0]);
  }
  return cards;
}

// Without NVML the names cannot be checked, so they are offered as the user gave them.
std::vector<v1::Gpu> OnTrust(const std::vector<std::string>& names) {
  std::vector<v1::Gpu> gpus;
  for (const std::string& name : names) {
    v1::Gpu& gpu = gpus.emplace_back();
    gpu.set_id(name);
    if (name.starts_with("GPU-") || name.starts_with("MIG-")) gpu.set_uuid(name);
  }
  return gpus;
}

}  // namespace

CardList VisibleCards(const std::vector<Card>& machine, const std::string& visible) {
  const std::vector<std::string> entries = absl::StrSplit(visible, ',', absl::SkipWhitespace());
  const auto number_in = [](const std::string& entry) {
    return ParseInteger(absl::StripAsciiWhitespace(entry)).value_or(-1);
  };
  if (!entries.empty() && number_in(entries[0]) >= 0 && !NumbersFollowTheBus(machine)) {
    if (CardList cards = CardsThatCudaSees(machine); !cards.empty()) return cards;
  }
  CardList cards;
  for (const std::string& entry : entries) {
    const int64_t number = number_in(entry);
    const CardList named =
        number >= 0 ? CardsWhere(machine, [&](const Card& it) { return it.cuda_number == number; })
                    : CardsWithUuid(machine, std::string(absl::StripAsciiWhitespace(entry)));
    if (named.empty()) {
      if (entry != "-1" && !machine.empty()) {
        spdlog::warn("CUDA_VISIBLE_DEVICES: '{}' names no one GPU here, so the list ends before it",
                     entry);
      }
      break;
    }
    for (const Card* card : named) {
      if (std::ranges::count(cards, card) == 0) cards.push_back(card);
    }
  }
  return cards;
}

absl::StatusOr<CardList> NamedCards(const std::vector<Card>& machine,
                                    const std::vector<std::string>& names) {
  CardList cards;
  for (const std::string& name : names) {
    CardList named =
        CardsWhere(machine, [&](const Card& it) { return it.id == name || it.whole_id == name; });
    if (named.empty()) named = CardsWithUuid(machine, name);
    if (named.empty()) {
      return Invalid("this machine has no GPU '", name,
                     "', or more than one; `nvidia-smi -L` lists those it has");
    }
    cards.insert(cards.end(), named.begin(), named.end());
  }
  if (std::set(cards.begin(), cards.end()).size() < cards.size()) {
    return Invalid("name each GPU once, as in --gpus 0,1");
  }
  return cards;
}

absl::StatusOr<std::vector<v1::Gpu>> SelectGpus(const Options& options) {
  const char* visible = std::getenv("CUDA_VISIBLE_DEVICES");
  if (options.gpus && (options.gpus->empty() || MachineCards().empty())) {
    return OnTrust(*options.gpus);
  }
  CardList cards;
  if (options.gpus) {
    CAIRN_ASSIGN_OR_RETURN(cards, NamedCards(MachineCards(), *options.gpus));
  } else if (visible != nullptr) {
    cards = VisibleCards(MachineCards(), visible);
  } else {
    cards = CardsWhere(MachineCards(), [](const Card&) { return true; });
  }
  std::vector<v1::Gpu> gpus;
  for (const Card* card : cards) {
    v1::Gpu& gpu = gpus.emplace_back();
    gpu.set_id(card->id);
    gpu.set_uuid(card->uuid);
    gpu.set_model(ToValidUtf8(card->model));
    gpu.set_memory_bytes(card->memory_bytes);
    gpu.set_exclusive(card->exclusive);
    Occupants occupants(*card, options.share_gpus);
    occupants.Update(ReadCard(*card, /*closely=*/false), /*has_jobs=*/false);
    gpu.set_unavailable(occupants.why_unavailable());
  }
  return gpus;
}

}  // namespace cairn::worker
