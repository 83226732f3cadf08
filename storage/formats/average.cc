#include "storage/formats/average.h"

#include <algorithm>

#include "base/status.h"
#include "base/text.h"
#include "storage/formats/model_dir.h"
#include "storage/formats/tf_bundle.h"
#include "storage/formats/torch_checkpoint.h"

namespace cairn::formats {
namespace {

using Kind = PyValue::Kind;

template <typename File>
using Inputs = std::vector<std::unique_ptr<File>>;

absl::Status CheckSameTensors(const TensorFile& a, const fs::path& a_path, const TensorFile& b,
                              const fs::path& b_path) {
  for (const auto& [name, index] : a.weights()) {
    const auto other = b.weights().find(name);
    if (other != b.weights().end() && a.type(index) == b.type(other->second)) continue;
    return Invalid("only checkpoints of one model can be averaged, but '", ToValidUtf8(name),
                   "' is ", a.type(index).ToString(), " in ", a_path.native(), " and ",
                   other == b.weights().end() ? "missing" : b.type(other->second).ToString(),
                   " in ", b_path.native());
  }
  return absl::OkStatus();
}

template <typename File>
absl::StatusOr<Inputs<File>> OpenAll(const std::vector<fs::path>& files) {
  Inputs<File> inputs;
  for (const fs::path& path : files) {
    CAIRN_ASSIGN_OR_RETURN(inputs.emplace_back(), File::Open(path));
    const File& input = *inputs.back();
    if (input.weights().empty()) {
      return Invalid(path.native(), " has no weights: expected a state dict, alone or as `model`");
    }
    CAIRN_RETURN_IF_ERROR(CheckSameTensors(*inputs[0], files[0], input, path));
    CAIRN_RETURN_IF_ERROR(CheckSameTensors(input, path, *inputs[0], files[0]));
  }
  return inputs;
}

template <typename File>
absl::StatusOr<std::string> Mean(const Inputs<File>& inputs, const std::string& name) {
  TensorMean mean(inputs[0]->type(inputs[0]->weights().at(name)).dtype);
  for (const auto& input : inputs) {
    CAIRN_ASSIGN_OR_RETURN(std::string bytes, input->Read(input->weights().at(name)));
    mean.Add(std::move(bytes));
  }
  return std::move(mean).Finish();
}

int64_t EpochInName(const fs::path& file) {
  std::error_code ignored;
  return EpochOfFile(file).value_or(EpochOfFile(fs::canonical(file, ignored)).value_or(0));
}

absl::StatusOr<fs::path> AverageBundles(const std::vector<fs::path>& files,
                                        const fs::path& folder) {
  CAIRN_ASSIGN_OR_RETURN(const auto inputs, OpenAll<TfBundle>(files));
  std::vector<std::string> names;
  std::map<std::string, TensorType> types;
  for (const auto& [name, index] : inputs[0]->weights()) {
    names.push_back(name);
    types[name] = inputs[0]->type(index);
  }
  const fs::path newest = std::ranges::max(files, {}, EpochInName);
  const std::string prefix = folder / EpochStem(EpochInName(newest));
  CAIRN_RETURN_IF_ERROR(WriteTfBundle(prefix + ".index", types,
                                      [&](size_t index) { return Mean(inputs, names[index]); }));
  // The graph holds no weights, so it serves the average as well.
  const fs::path graph = fs::path(newest).replace_extension(".meta");
  if (std::error_code ignored; fs::exists(graph, ignored)) {
    CAIRN_RETURN_IF_ERROR(Copy(graph, prefix + ".meta"));
  }
  return prefix + ".index";
}

// Numbers the tensors in `value` from 0, and notes the place that each had.
void Renumber(PyValue& value, std::vector<size_t>& old_places) {
  if (value.is(Kind::kTensor))
    old_places.push_back(std::exchange(value.integer, old_places.size()));
  for (PyValue& item : value.items) Renumber(item, old_places);
}

// As RETURNN's script does: `key` becomes the maximum, and `list_key` has all values.
void MergeCounter(const Inputs<TorchCheckpoint>& inputs, const char* key, const char* list_key,
                  PyValue& root) {
  std::vector<PyValue> values;
  for (const auto& input : inputs) {
    if (const PyValue* value = input->root().Find(key, Kind::kInt)) values.push_back(*value);
  }
  if (values.empty()) return;
  root.Set(key, std::ranges::max(values, {}, &PyValue::integer));
  root.Set(list_key, PyValue::List(std::move(values)));
}

absl::StatusOr<fs::path> AverageTorch(const std::vector<fs::path>& files, const fs::path& folder) {
  CAIRN_ASSIGN_OR_RETURN(const auto inputs, OpenAll<TorchCheckpoint>(files));
  const TorchCheckpoint& first = *inputs[0];
  const PyValue* description = first.root().Find(kModelDescriptionKey);
  for (size_t i = 1; description != nullptr && i < inputs.size(); ++i) {
    const PyValue* other = inputs[i]->root().Find(kModelDescriptionKey);
    if (other == nullptr || other->text == description->text) continue;
    return Invalid("only checkpoints of one model can be averaged, but ", files[0].native(),
                   " and ", files[i].native(), " differ in their layers, labels, loss or features");
  }
  PyValue root = first.root();
  if (&first.state_dict() != &first.root()) {
    MergeCounter(inputs, "epoch", "merged_epochs", root);
    MergeCounter(inputs, "step", "merged_steps", root);
  }
  std::vector<size_t> places;
  Renumber(root, places);
  std::vector<TensorType> types;
  types.reserve(places.size());
  for (const size_t place : places) types.push_back(first.type(place));
  std::map<size_t, std::string> name_by_place;
  for (const auto& [name, place] : first.weights()) name_by_place[place] = name;

  const PyValue* stated = root.Find("epoch", Kind::kInt);
  const int64_t epoch = stated != nullptr ? std::max<int64_t>(stated->integer, 0)
                                          : EpochInName(std::ranges::max(files, {}, EpochInName));
  fs::path path = folder / (EpochStem(epoch) + ".pt");
  CAIRN_RETURN_IF_ERROR(WriteTorchCheckpoint(path, root, types, [&](size_t index) {
    const auto name = name_by_place.find(places[index]);
    return name == name_by_place.end() ? first.Read(places[index]) : Mean(inputs, name->second);
  }));
  return path;
}

}  // namespace

absl::StatusOr<fs::path> AverageCheckpoints(const std::vector<fs::path>& files,
                                            const fs::path& folder) {
  if (std::ranges::all_of(files, IsTfCheckpoint)) return AverageBundles(files, folder);
  if (std::ranges::none_of(files, IsTfCheckpoint)) return AverageTorch(files, folder);
  return Invalid("torch and TensorFlow checkpoints cannot be averaged with each other");
}

}  // namespace cairn::formats
