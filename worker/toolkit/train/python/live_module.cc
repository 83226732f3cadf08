#include "worker/toolkit/train/python/live_module.h"

#include "worker/toolkit/train/interpreter/interpreter.h"

namespace cairn::train {

LiveModule::LiveModule(const nlohmann::json& facts) : object_("module", facts) {
  const PythonObject::Reply reply = object_.Call("list_weights");
  place_ = reply.result.at("place");
  for (const nlohmann::json& listed : reply.result.at("weights")) {
    const at::Tensor& tensor = reply.tensors[weights_.size()];
    const std::vector<std::string> names = listed.at("names");
    buffer_count_ += listed.at("is_buffer").get<bool>();
    weights_.push_back({.name = names[0],
                        .shape = tensor.sizes().vec(),
                        .start = graph::Weight::Start::kCaptured,
                        .trainable = listed.at("trainable"),
                        .dtype = ToDType(tensor.scalar_type()),
                        .tied_names = {names.begin() + 1, names.end()}});
  }
}

void LiveModule::MoveWeights(std::span<at::Tensor> memory,
                             const std::vector<std::pair<std::string, at::Tensor>>& others,
                             at::Device device) {
  std::vector<at::Tensor> tensors(memory.begin(), memory.end());
  nlohmann::json request = {{"device", device.str()}, {"others", nlohmann::json::array()}};
  for (const auto& [name, tensor] : others) {
    request["others"].push_back(name);
    tensors.push_back(tensor);
  }
  std::ranges::copy(object_.Call("move_weights", request, tensors).tensors, memory.begin());
}

void LiveModule::Seed(uint64_t seed) const { object_.Call("seed", {{"seed", seed}}); }

std::vector<at::Tensor> LiveModule::Forward(const at::Tensor& frames, const at::Tensor& lengths,
                                            bool training) const {
  return object_.Call("forward", {{"training", training}}, {frames, lengths}).tensors;
}

void LiveModule::Backward(const at::Tensor& loss, bool retain) const {
  object_.Call("backward", {{"retain", retain}}, {loss});
}

std::vector<std::pair<std::string, at::Tensor>> LiveModule::Views() const {
  const PythonObject::Reply reply = object_.Call("views");
  std::vector<std::pair<std::string, at::Tensor>> views;
  views.reserve(reply.tensors.size());
  for (const at::Tensor& tensor : reply.tensors)
    views.emplace_back(reply.result[views.size()], tensor);
  return views;
}

std::string LiveModule::SaveState() const { return object_.Call("save_state").result; }

void LiveModule::RestoreState(const std::string& state) const {
  object_.Call("restore_state", {{"state", state}});
}

std::string LiveModule::Capture() const {
  const at::Tensor bytes = object_.Call("capture").tensors.at(0);
  return {static_cast<const char*>(bytes.const_data_ptr()), bytes.nbytes()};
}

}  // namespace cairn::train
