#include "worker/toolkit/tasks/corpora/hold_out.h"

#include <algorithm>
#include <cmath>
#include <set>

#include "base/status.h"
#include "base/text.h"
#include "storage/files/digest.h"

namespace cairn::tasks {
namespace {

using formats::Utterance;
using Names = std::set<std::string>;

const std::string& GroupOf(const Utterance& utterance, params::HoldOut::By by) {
  if (by == params::HoldOut::By::kSpeaker) return utterance.speaker;
  const bool is_shared =
      by == params::HoldOut::By::kRecording && !utterance.origin.recording.empty();
  return is_shared ? utterance.origin.recording : utterance.id;
}

// Each name's rank follows from the seed and that name alone. So the choice does not depend on the
// corpus's order, changes little when the corpus grows, and is part of any larger choice.
Names Draw(const Names& names, int64_t count, int64_t seed) {
  std::map<std::string, const std::string*> ranked;
  for (const std::string& name : names) ranked[DigestOf(absl::StrCat(seed, " ", name))] = &name;
  Names drawn;
  for (const auto& [digest, name] : ranked) {
    if (std::ssize(drawn) < count) drawn.insert(*name);
  }
  return drawn;
}

absl::StatusOr<Names> ChooseGroups(const params::HoldOut& params, const Names& all) {
  if (params.share) {
    const int64_t count = std::llround(*params.share * static_cast<double>(all.size()));
    return Draw(all, std::max<int64_t>(count, 1), params.seed);
  }
  if (params.count) return Draw(all, *params.count, params.seed);
  for (const std::string& name : params.names.value()) {
    if (all.contains(name)) continue;
    return Invalid("hold_out.names: there is no ", NameOf(params.by), " '", name, "'; ",
                   Suggest(name, {all.begin(), all.end()}));
  }
  return Names(params.names->begin(), params.names->end());
}

}  // namespace

absl::StatusOr<std::vector<Utterance>> HoldOut(const params::HoldOut& params,
                                               std::vector<Utterance>& utterances) {
  Names all;
  for (const Utterance& utterance : utterances) {
    if (GroupOf(utterance, params.by).empty()) {
      return Invalid("hold_out: '", utterance.id, "' has no speaker; give `speaker_from_id` or ",
                     "`speaker_from_path`, or hold out `by: recording` or `by: utterance`");
    }
    all.insert(GroupOf(utterance, params.by));
  }
  CAIRN_ASSIGN_OR_RETURN(const Names chosen, ChooseGroups(params, all));
  if (chosen.size() == all.size()) {
    return Invalid("hold_out would take every ", NameOf(params.by), " of the ", all.size(),
                   " that there are; take fewer");
  }
  std::vector<Utterance> kept, held;
  for (Utterance& utterance : utterances) {
    auto& side = chosen.contains(GroupOf(utterance, params.by)) ? held : kept;
    side.push_back(std::move(utterance));
  }
  utterances = std::move(kept);
  return held;
}

}  // namespace cairn::tasks
