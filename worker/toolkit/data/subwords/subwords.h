// The job subwords. It needs no LibTorch, but runs in the trainer's program, so that the light jobs
// do not load SentencePiece's library for training.
#pragma once

#include "worker/toolkit/job/job.h"

namespace cairn::data {

absl::Status RunSubwords(job::Job& job);

}  // namespace cairn::data
