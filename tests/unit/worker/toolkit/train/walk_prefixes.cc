// walk_prefixes CHECKPOINT GPUS: drives a neural language model's sessions as a search would, on
// two threads if it may. Each line is a sentence: its score by steps, its score as a whole, and
// its labels.
#include <cstdio>
#include <future>
#include <random>

#include "absl/strings/str_format.h"
#include "absl/strings/str_join.h"
#include "worker/toolkit/train/device/runtime.h"
#include "worker/toolkit/train/inference/neural_lm.h"

namespace cairn::train {
namespace {

std::string WalkPrefixes(const NeuralLm& lm, int seed) {
  struct Hypothesis {
    search::LanguageModel::State state;
    double score = 0;
    std::vector<int32_t> labels;
  };
  std::mt19937 random(seed);
  const std::unique_ptr<search::LanguageModel> session = lm.NewSession();
  std::vector<Hypothesis> beam = {{session->Start()}};
  std::vector<std::vector<int32_t>> sentences;
  std::vector<double> by_steps;
  for (int frame = 0; frame < 25; ++frame) {
    // Hypotheses stay, grow, repeat, die and start afresh, so their lengths differ.
    std::vector<Hypothesis> next(1 + random() % 5);
    std::vector<search::LanguageModel::State> states;
    for (Hypothesis& it : next) {
      it = random() % 16 == 0 ? Hypothesis{session->Start()} : beam[random() % beam.size()];
      if (frame % 5 != 4 && random() % 3 != 0) {
        it.labels.push_back(static_cast<int32_t>(random() % lm.vocabulary().size()));
        const search::LanguageModel::Step step = session->Next(it.state, it.labels.back());
        it.state = step.next;
        it.score += step.score;
      }
      states.push_back(it.state);
    }
    beam = std::move(next);
    session->Prepare(states);
    for (const Hypothesis& it : beam) {
      sentences.push_back(it.labels);
      by_steps.push_back(it.score + session->End(it.state));
    }
  }
  const std::vector<double> whole = lm.ScoreSentences(sentences);
  std::string lines;
  for (size_t i = 0; i < whole.size(); ++i)
    absl::StrAppendFormat(&lines, "%f %f %s\n", by_steps[i], whole[i],
                          absl::StrJoin(sentences[i], " "));
  return lines;
}

}  // namespace
}  // namespace cairn::train

int main(int argc, char** argv) {
  namespace train = cairn::train;
  if (argc != 3) return 2;
  const at::Device device = train::StartRuntime(/*cpus=*/1, std::stoi(argv[2])).value();
  const auto lm = train::NeuralLm::Load(argv[1], device, /*trust_code=*/false).value();
  auto other = std::async(lm->allows_threads() ? std::launch::async : std::launch::deferred,
                          [&] { return train::WalkPrefixes(*lm, 2); });
  std::fputs(train::WalkPrefixes(*lm, 1).c_str(), stdout);
  std::fputs(other.get().c_str(), stdout);
  return 0;
}
