// Lets the searches ask a transducer, whether LibTorch or ONNX Runtime runs it.
#pragma once

#include <functional>

#include "proto/params/parts/loss.h"
#include "worker/toolkit/search/transducer_search.h"
#include "worker/toolkit/train/inference/search_inputs.h"
#include "worker/toolkit/train/model/model.h"

namespace cairn::train {

params::TransducerLoss TransducerOptionsOf(const Description& description);

// How many labels a search takes on one frame at most, unless it is told otherwise.
int64_t UsualLabelsPerFrame(const params::TransducerLoss& options);

// Each output's number in an export. There the blank is 0, and the labels follow in their order.
at::Tensor ExportedNumbers(const Description& description);

// The predictor and the joiner: from encoded frames [query, dim] and the last labels
// [query, context] to logits [query, output].
using Joint = std::function<at::Tensor(const at::Tensor& encoded, const at::Tensor& contexts)>;
Joint JointOf(const Model& model, Mode mode);

// For `encoded` [sequence, time, dim], on the joint's device. Each call waits for that device.
search::TransducerScorer TransducerScorerOf(const Description& description, Joint joint,
                                            const at::Tensor& encoded);

std::vector<recognition::Heard> SearchTransducer(const SearchInputs& inputs);
recognition::SearchAbilities TransducerSearchAbilities(const Description& description);

}  // namespace cairn::train
