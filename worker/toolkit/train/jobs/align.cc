// The job align.
#include "proto/params/speech/align.h"

#include <algorithm>

#include "absl/strings/str_format.h"
#include "base/status.h"
#include "storage/formats/datasets/hdf.h"
#include "worker/toolkit/data/labels/label_text.h"
#include "worker/toolkit/recognition/ctm.h"
#include "worker/toolkit/train/inference/paths.h"
#include "worker/toolkit/train/inference/scorer.h"
#include "worker/toolkit/train/jobs/jobs.h"
#include "worker/toolkit/train/losses/loss_type.h"

namespace cairn::train {
namespace {

// The transcript's words, each with the first and the last of its frames on the path.
std::vector<recognition::TimedWord> WordsOnPath(const data::Vocabulary& vocabulary,
                                                const data::Batch& batch, int64_t row,
                                                const PathGraph& graph,
                                                std::span<const int32_t> positions) {
  std::vector<data::SpeltWord> words;  // Their first and last places count the graph's units.
  if (vocabulary.lexicon() == nullptr) {
    words = data::WordsOfLabels(batch.targets[row], vocabulary.LabelTexts());
  } else {
    for (const data::WordVariants& it : vocabulary.Pronounce(batch.transcripts[row]))
      words.push_back({it.word, std::ssize(words), std::ssize(words)});
  }
  std::vector<std::pair<int64_t, int64_t>> frames_of_units;
  for (int64_t frame = 0; frame < std::ssize(positions); ++frame) {
    const int32_t unit = graph.positions[positions[frame]].unit;
    if (unit == PathGraph::kFiller) continue;
    frames_of_units.resize(unit + 1, {frame, frame});
    frames_of_units[unit].second = frame;
  }
  std::vector<recognition::TimedWord> timed;
  timed.reserve(words.size());
  for (auto& [text, first, last] : words)
    timed.push_back(
        {std::move(text), frames_of_units.at(first).first, frames_of_units.at(last).second});
  return timed;
}

class Aligner {
 public:
  Aligner(const Scorer& scorer, formats::HdfWriter& file, bool exact)
      : dataset_(scorer.dataset()),
        description_(scorer.description()),
        topology_(LossTypeOf(description_).topology(description_)),
        file_(file) {
    if (exact) limits_.exact_cells = INT64_MAX;
  }

  absl::Status Add(std::span<const data::Piece> pieces, const data::Batch& batch,
                   const ModelOutput& output) {
    const data::Vocabulary& vocabulary = description_.vocabulary;
    if (!batch.unknown_labels.empty()) {
      return Invalid("a transcript has '", batch.unknown_labels[0],
                     "', for which the model has no ",
                     vocabulary.lexicon() == nullptr ? "output" : "pronunciation", "; exclude '",
                     batch.ids[batch.targets_with_unknowns.begin()->first],
                     "' and such utterances from the corpus");
    }
    const std::vector<PathGraph> graphs = GraphsOf(topology_, vocabulary, batch);
    // The operator fast_viterbi is used where it fits, since it breaks ties as in the alignments
    // that users have stored.
    const bool uses_operator =
        vocabulary.lexicon() == nullptr && FitsViterbiOperator(output, graphs);
    std::vector<std::vector<int32_t>> paths(batch.size());
    if (uses_operator) paths = BestPaths(topology_, output, batch);
    for (int64_t row = 0; row < batch.size(); ++row) {
      const std::string& id = batch.ids[row];
      const FoundPath found = FindBestPath(graphs[row], ScoresOfRow(output, row), limits_);
      if (found.positions.empty()) {
        ++left_out_;
        absl::PrintF("warning: '%s' is left out: no path of %d frames spells its %d labels\n", id,
                     output.lengths[row], batch.targets[row].size());
        continue;
      }
      if (found.best_within) {
        absl::PrintF(
            "'%s' is long: its path is the best of all that stay within %d labels of it; `exact: "
            "true` tries the others too\n",
            id,
            *found.best_within * std::ssize(batch.targets[row]) /
                std::ssize(graphs[row].positions));
      }
      if (!uses_operator) paths[row] = OutputsAlong(graphs[row], found.positions);
      CAIRN_RETURN_IF_ERROR(file_.Add(id, paths[row]));
      const std::optional<double> input_seconds = description_.input.frame_seconds();
      if (!input_seconds) continue;
      CAIRN_ASSIGN_OR_RETURN(const auto utterance, dataset_.ReadUtterance(pieces[row].sequence));
      recognition::AddCtmLines(utterance,
                               WordsOnPath(vocabulary, batch, row, graphs[row], found.positions),
                               *input_seconds * batch.lengths[row] / output.lengths[row], times_);
    }
    return absl::OkStatus();
  }

  int64_t left_out() const { return left_out_; }

  std::string TakeCtm() {
    return description_.input.frame_seconds() ? recognition::CtmText(std::move(times_))
                                              : recognition::kCtmWithoutTimes;
  }

 private:
  const data::Dataset& dataset_;
  const Description& description_;
  const Topology topology_;
  formats::HdfWriter& file_;
  PathLimits limits_;
  std::vector<recognition::CtmLine> times_;
  int64_t left_out_ = 0;
};

}  // namespace

absl::Status RunAlign(job::Job& job) {
  CAIRN_ASSIGN_OR_RETURN(const auto params, job.Params<params::Align>());
  CAIRN_ASSIGN_OR_RETURN(Scorer scorer,
                         Scorer::Open(job, params.checkpoint, params.model,
                                      {params.features, params.corpus}, params.trust_code));
  const Description& description = scorer.description();
  if (LossTypeOf(description).topology == nullptr) {
    return Invalid(
        "aligning needs a model trained with the loss `ctc` or `full_sum`, which says how one "
        "output for each frame spells labels, and this one's is `",
        description.loss_name(), "`; train on with ctc through `start_from`");
  }
  CAIRN_RETURN_IF_ERROR(scorer.UseCtcOutput());
  data::Targets targets(description.vocabulary);
  if (description.vocabulary.type() == "classes") {
    CAIRN_ASSIGN_OR_RETURN(targets,
                           data::Targets::FromClasses(scorer.dataset(), params.stream, {}));
    if (targets.class_names() != description.vocabulary.labels())
      return Invalid("features: its classes are not the model's");
  } else if (params.stream != "classes") {
    return Invalid("stream: this model's labels come from the transcripts; leave it out");
  }
  CAIRN_RETURN_IF_ERROR(
      scorer.UsePrior({params.prior_features, params.prior_corpus}, params.prior_scale));
  const std::vector<std::string> outputs = description.OutputNames();
  CAIRN_ASSIGN_OR_RETURN(
      const auto file, formats::HdfWriter::Create("alignments.hdf",
                                                  {std::ssize(outputs), /*sparse=*/true, outputs}));
  Aligner aligner(scorer, *file, params.exact);
  CAIRN_RETURN_IF_ERROR(scorer.ForEachBatch(&targets, std::bind_front(&Aligner::Add, &aligner)));
  if (aligner.left_out() == scorer.dataset().size())
    return Invalid("every utterance is too short for its labels");
  CAIRN_RETURN_IF_ERROR(file->Commit());
  CAIRN_RETURN_IF_ERROR(WriteFileAtomically("alignments.ctm", aligner.TakeCtm()));
  return job.ReportValue("left_out", aligner.left_out());
}

}  // namespace cairn::train
