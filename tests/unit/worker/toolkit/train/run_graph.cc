// run_graph PROGRAM.pt2 INPUTS.pt RESULTS.pt: runs a captured program in the trainer's interpreter,
// on the tensors named 0, 1... It writes "output I", and for each weight "weight NAME" and
// "gradient NAME", of the sum of the outputs' sines.
#include <ATen/ops/from_blob.h>

#include <cstdio>

#include "base/status.h"
#include "storage/formats/checkpoints/torch_checkpoint.h"
#include "worker/graph/program.h"
#include "worker/toolkit/train/interpreter/interpreter.h"

namespace cairn::train {
namespace {

using formats::PyValue;

at::Tensor ToTensor(std::string bytes, const formats::TensorType& type) {
  return at::from_blob(bytes.data(), type.shape, ToScalarType(type.dtype)).clone();
}

absl::Status Run(const char* program_file, const char* input_file, const char* result_file) {
  CAIRN_ASSIGN_OR_RETURN(const graph::Program program, graph::ReadPt2(program_file));
  CAIRN_ASSIGN_OR_RETURN(const auto file, formats::TorchCheckpoint::Open(input_file));
  std::vector<at::Tensor> weights, inputs, results;
  for (const graph::Weight& weight : program.graph.weights) {
    weights.push_back(ToTensor(*program.weights[weights.size()], {weight.dtype, weight.shape})
                          .set_requires_grad(weight.trainable));
  }
  for (const auto& [name, index] : file->weights()) {
    CAIRN_ASSIGN_OR_RETURN(std::string bytes, file->Read(index));
    inputs.push_back(ToTensor(std::move(bytes), file->type(index)));
    inputs.back().set_requires_grad(inputs.back().is_floating_point());
  }
  PyValue root = PyValue::Dict();
  std::vector<formats::TensorType> types;
  const auto add = [&](const std::string& name, const at::Tensor& tensor) {
    if (!tensor.defined()) return;
    root.Add(PyValue::String(name), PyValue::Tensor(std::ssize(results)));
    results.push_back(tensor.detach().contiguous());
    types.push_back({ToDType(tensor.scalar_type()), tensor.sizes().vec()});
  };
  at::Tensor loss;
  for (const at::Tensor& output : Interpreter(program.graph, at::kCPU).Run(weights, inputs)) {
    add(absl::StrCat("output ", results.size()), output);
    if (!output.requires_grad()) continue;
    loss = loss.defined() ? loss.add(output.sin().sum()) : output.sin().sum();
  }
  if (loss.defined()) loss.backward();
  for (size_t i = 0; i < inputs.size(); ++i) add(absl::StrCat("gradient ", i), inputs[i].grad());
  for (size_t i = 0; i < weights.size(); ++i) {
    if (!program.graph.weights[i].in_state_dict) continue;
    add("weight " + program.graph.weights[i].name, weights[i]);
    add("gradient " + program.graph.weights[i].name, weights[i].grad());
  }
  return formats::WriteTorchCheckpoint(result_file, root, types, [&](size_t i) {
    return std::string(static_cast<const char*>(results[i].const_data_ptr()), results[i].nbytes());
  });
}

}  // namespace
}  // namespace cairn::train

int main(int argc, char** argv) {
  if (argc != 4) return 2;
  const absl::Status status = cairn::train::Run(argv[1], argv[2], argv[3]);
  if (!status.ok()) std::fprintf(stderr, "%s\n", status.ToString().c_str());
  return status.ok() ? 0 : 1;
}
