// The table of the light jobs: the built-in kinds that need no LibTorch, which cairn-task runs.
//
// To add a kind, declare it in proto/spec, define its function in a .cc file of this folder, and
// give it a line below. select.cc is a small example.
#pragma once

#include "absl/status/status.h"
#include "worker/toolkit/job/job.h"

// Each line has a kind's name and its function, `absl::Status FUNCTION(job::Job& job)`. The table
// is a macro so that one line both declares the function and tells main.cc when to call it.
#define CAIRN_LIGHT_JOBS(JOB)                       \
  JOB("average_checkpoints", RunAverageCheckpoints) \
  JOB("best_checkpoint", RunBestCheckpoint)         \
  JOB("best_epoch", RunBestEpoch)                   \
  JOB("compare", RunCompare)                        \
  JOB("compile_native_op", RunCompileNativeOp)      \
  JOB("corpus", RunCorpus)                          \
  JOB("export_corpus", RunExportCorpus)             \
  JOB("features", RunFeatures)                      \
  JOB("function", RunFunction)                      \
  JOB("merge_shards", RunMergeShards)               \
  JOB("ngram", RunNgram)                            \
  JOB("perplexity", RunPerplexity)                  \
  JOB("recognize", RunRecognize)                    \
  JOB("score", RunScore)                            \
  JOB("select", RunSelect)

namespace cairn::tasks {

#define CAIRN_DECLARE_JOB(kind, function) absl::Status function(job::Job& job);
CAIRN_LIGHT_JOBS(CAIRN_DECLARE_JOB)
#undef CAIRN_DECLARE_JOB

}  // namespace cairn::tasks
