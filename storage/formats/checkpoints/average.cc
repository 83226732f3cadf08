#include "storage/formats/checkpoints/average.h"

#include <algorithm>
#include <set>

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/str_join.h"
#include "base/status.h"
#include "base/text.h"
#include "storage/formats/checkpoints/model_dir.h"
#include "storage/formats/checkpoints/tf_bundle.h"
#include "storage/formats/checkpoints/torch_checkpoint.h"

namespace cairn::formats {
namespace {

using Kind = PyValue::Kind;

template <typename File>
using Files = std::vector<std::unique_ptr<File>>;

// The keys that lead to a tensor. The first is empty for the state dict, whatever it is kept under.
using TensorName = std::vector<std::string>;
using Places = std::map<TensorName, size_t>;

std::string Describe(const TensorName& name) {
  return ToValidUtf8(absl::StrJoin(name.begin() + (name[0].empty() ? 1 : 0), name.end(), "."));
}

// A checkpoint, and all of its tensors that go into the average.
struct Input {
  fs::path path;
  const TensorFile* file;
  Places places;

  std::string TypeOf(const TensorName& name) const {
    const auto found = places.find(name);
    return found == places.end() ? "missing" : file->type(found->second).ToString();
  }
};

// Calls `visit` for each tensor that some input lacks, or has with another type than the first.
absl::Status ForEachMismatch(
    const std::vector<Input>& inputs,
    const std::function<absl::Status(const TensorName&, const Input&, const Input&)>& visit) {
  for (const Input& input : inputs) {
    for (const auto& [a, b] : {std::pair(&inputs[0], &input), std::pair(&input, &inputs[0])}) {
      for (const auto& [name, place] : a->places) {
        if (a->TypeOf(name) != b->TypeOf(name)) CAIRN_RETURN_IF_ERROR(visit(name, *a, *b));
      }
    }
  }
  return absl::OkStatus();
}

absl::Status NotOneModel(const TensorName& name, const Input& a, const Input& b) {
  return Invalid("only checkpoints of one model can be averaged, but '", Describe(name), "' is ",
                 a.TypeOf(name), " in ", a.path.native(), " and ", b.TypeOf(name), " in ",
                 b.path.native());
}

bool HasMean(DType dtype) {
  const std::string_view name = InfoOf(dtype).name;
  return absl::StrContains(name, "float") || absl::StrContains(name, "complex");
}

absl::Status CheckHasWeights(const Input& input) {
  for (const auto& [name, place] : input.places) {
    if (HasMean(input.file->type(place).dtype)) return absl::OkStatus();
  }
  return Invalid(input.path.native(), " has no weights: it holds no tensor of floating point");
}

absl::StatusOr<std::string> Mean(const std::vector<Input>& inputs, const TensorName& name) {
  const DType dtype = inputs[0].file->type(inputs[0].places.at(name)).dtype;
  const auto is_scale = [](const auto& entry) {
    return absl::StrContains(entry.first.back(), "scale");
  };
  const bool is_quantized =
      !HasMean(dtype) && dtype != DType::kBool &&
      (name.back().ends_with("weight") ||
       (dtype == DType::kInt8 && std::ranges::any_of(inputs[0].places, is_scale)));
  std::optional<std::string> first;
  TensorMean mean(dtype);
  for (const Input& input : inputs) {
    CAIRN_ASSIGN_OR_RETURN(std::string bytes, input.file->Read(input.places.at(name)));
    if (is_quantized && !first) first = bytes;
    if (first && first != bytes) {
      return Invalid("'", Describe(name), "' is ", input.TypeOf(name),
                     ", and integers have no mean; average the checkpoints before quantising them");
    }
    mean.Add(std::move(bytes));
  }
  return std::move(mean).Finish();
}

template <typename File>
absl::StatusOr<Files<File>> OpenAll(const std::vector<fs::path>& paths) {
  Files<File> files;
  for (const fs::path& path : paths) {
    CAIRN_ASSIGN_OR_RETURN(files.emplace_back(), File::Open(path));
  }
  return files;
}

int64_t EpochInName(const fs::path& file) {
  std::error_code ignored;
  return EpochOfFile(file).value_or(EpochOfFile(fs::canonical(file, ignored)).value_or(0));
}

absl::StatusOr<Average> AverageBundles(const std::vector<fs::path>& files, const fs::path& folder) {
  CAIRN_ASSIGN_OR_RETURN(const auto bundles, OpenAll<TfBundle>(files));
  std::vector<Input> inputs;
  for (size_t i = 0; i < files.size(); ++i) {
    Input& input = inputs.emplace_back(Input{files[i], bundles[i].get()});
    for (const auto& [name, place] : bundles[i]->weights()) input.places[{"", name}] = place;
    CAIRN_RETURN_IF_ERROR(CheckHasWeights(input));
  }
  CAIRN_RETURN_IF_ERROR(ForEachMismatch(inputs, NotOneModel));
  std::vector<TensorName> names;
  std::map<std::string, TensorType> types;
  for (const auto& [name, index] : bundles[0]->weights()) {
    names.push_back({"", name});
    types[name] = bundles[0]->type(index);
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
  return Average{prefix + ".index"};
}

std::string KeyText(const PyValue& key) {
  std::string text = key.number() ? ShortestText(*key.number()) : key.text;
  for (const PyValue& item : key.items) absl::StrAppend(&text, KeyText(item), ",");
  return text;
}

// Calls `visit` with each tensor in `value`, at any depth, and its name.
template <typename Value, typename Visit>
void ForEachTensor(Value& value, TensorName& name, const Visit& visit) {
  if (value.is(Kind::kTensor)) visit(name, value);
  const bool is_dict = value.is(Kind::kDict);
  for (size_t i = is_dict ? 1 : 0; i < value.items.size(); i += is_dict ? 2 : 1) {
    name.push_back(is_dict ? KeyText(value.items[i - 1]) : absl::StrCat(i));
    ForEachTensor(value.items[i], name, visit);
    name.pop_back();
  }
}

// The same for a whole checkpoint. `root` is `checkpoint.root()`, or a copy that still has all of
// its entries.
template <typename Value, typename Visit>
void ForEachTensorOf(const TorchCheckpoint& checkpoint, Value& root, const Visit& visit) {
  const std::vector<PyValue>& entries = checkpoint.root().items;
  for (size_t i = 1; i < entries.size(); i += 2) {
    TensorName name = {KeyText(entries[i - 1])};
    if (&entries[i] == &checkpoint.state_dict()) {
      name = {""};
    } else if (&checkpoint.state_dict() == &checkpoint.root() && entries[i].is(Kind::kTensor)) {
      name.insert(name.begin(), "");
    }
    ForEachTensor(root.items[i], name, visit);
  }
}

// What a training keeps about itself may grow or change its form from one checkpoint to the next.
bool IsTrainingRecord(const TensorName& name) {
  const std::string entry = absl::AsciiStrToLower(name[0]);
  const auto mentions = [&](std::string_view word) { return absl::StrContains(entry, word); };
  return name.size() == 1 ||
         std::ranges::any_of(
             std::initializer_list<std::string_view>{"opt", "sched", "scaler", "rng", "random",
                                                     "sampler", "callbacks", "loops", "history",
                                                     "loss", "metric", "extra_state"},
             mentions);
}

// Takes such records out of `inputs` where they do not match, and returns their keys.
absl::StatusOr<std::set<std::string>> DropUnlikeRecords(std::vector<Input>& inputs) {
  std::set<std::string> keys;
  CAIRN_RETURN_IF_ERROR(
      ForEachMismatch(inputs, [&](const TensorName& name, const Input& a, const Input& b) {
        if (!IsTrainingRecord(name)) return NotOneModel(name, a, b);
        keys.insert(name[0]);
        return absl::OkStatus();
      }));
  for (Input& input : inputs)
    std::erase_if(input.places, [&](const auto& entry) { return keys.contains(entry.first[0]); });
  return keys;
}

absl::Status CheckSameDescription(const Files<TorchCheckpoint>& checkpoints,
                                  const std::vector<fs::path>& files, RewriteDescription rewrite) {
  std::map<std::string, fs::path> descriptions;
  for (size_t i = 0; i < files.size(); ++i) {
    if (const PyValue* text = checkpoints[i]->root().Find(kModelDescriptionKey))
      descriptions.emplace(rewrite == nullptr ? text->text : rewrite(text->text), files[i]);
  }
  if (descriptions.size() < 2) return absl::OkStatus();
  return Invalid("only checkpoints of one model can be averaged, but ",
                 descriptions.begin()->second.native(), " and ",
                 descriptions.rbegin()->second.native(),
                 " differ in their layers, labels, loss or features");
}

// As RETURNN's script does: `key` becomes the maximum, and `list_key` has all values.
void MergeCounter(const Files<TorchCheckpoint>& inputs, const char* key, const char* list_key,
                  PyValue& root) {
  std::vector<PyValue> values;
  for (const auto& input : inputs) {
    if (const PyValue* value = input->root().Find(key, Kind::kInt)) values.push_back(*value);
  }
  if (values.empty()) return;
  root.Set(key, std::ranges::max(values, {}, &PyValue::integer));
  root.Set(list_key, PyValue::List(std::move(values)));
}

// The Python state of a live module, such as a count of steps, has no mean. It is taken from the
// latest checkpoint, so that the model behaves as it did at the end of the training.
void TakeLatestPythonState(const auto& checkpoints, PyValue& root) {
  const auto& latest = *std::ranges::max_element(checkpoints, {}, [](const auto& it) {
    const PyValue* step = it->root().Find("step", Kind::kInt);
    return step == nullptr ? 0 : step->integer;
  });
  if (const PyValue* state = latest->root().Find(kPythonStateKey, Kind::kString))
    root.Set(kPythonStateKey, *state);
}

absl::StatusOr<Average> AverageTorch(const std::vector<fs::path>& files, const fs::path& folder,
                                     RewriteDescription rewrite) {
  CAIRN_ASSIGN_OR_RETURN(const auto checkpoints, OpenAll<TorchCheckpoint>(files));
  std::vector<Input> inputs;
  for (size_t i = 0; i < files.size(); ++i) {
    Input& input = inputs.emplace_back(Input{files[i], checkpoints[i].get()});
    ForEachTensorOf(*checkpoints[i], checkpoints[i]->root(),
                    [&](const TensorName& name, const PyValue& tensor) {
                      input.places[name] = tensor.integer;
                    });
    CAIRN_RETURN_IF_ERROR(CheckHasWeights(input));
  }
  CAIRN_ASSIGN_OR_RETURN(const std::set<std::string> dropped, DropUnlikeRecords(inputs));
  CAIRN_RETURN_IF_ERROR(CheckHasWeights(inputs[0]));
  CAIRN_RETURN_IF_ERROR(CheckSameDescription(checkpoints, files, rewrite));

  const TorchCheckpoint& first = *checkpoints[0];
  PyValue whole = first.root();
  std::vector<TensorName> names;
  std::vector<TensorType> types;
  ForEachTensorOf(first, whole, [&](const TensorName& name, PyValue& tensor) {
    if (dropped.contains(name[0])) return;
    types.push_back(first.type(std::exchange(tensor.integer, std::ssize(names))));
    names.push_back(name);
  });
  PyValue root = PyValue::Dict();
  for (size_t i = 0; i < whole.items.size(); i += 2) {
    if (!dropped.contains(KeyText(whole.items[i])))
      root.Add(std::move(whole.items[i]), std::move(whole.items[i + 1]));
  }
  const bool is_state_dict =
      std::ranges::all_of(names, [](const TensorName& name) { return name[0].empty(); }) &&
      &first.state_dict() == &first.root();
  if (!is_state_dict) {
    MergeCounter(checkpoints, "epoch", "merged_epochs", root);
    MergeCounter(checkpoints, "step", "merged_steps", root);
    TakeLatestPythonState(checkpoints, root);
  }

  const PyValue* stated = root.Find("epoch", Kind::kInt);
  const int64_t epoch = stated != nullptr ? std::max<int64_t>(stated->integer, 0)
                                          : EpochInName(std::ranges::max(files, {}, EpochInName));
  fs::path path = folder / (EpochStem(epoch) + ".pt");
  CAIRN_RETURN_IF_ERROR(WriteTorchCheckpoint(
      path, root, types, [&](size_t index) { return Mean(inputs, names[index]); }));
  return Average{std::move(path), {dropped.begin(), dropped.end()}};
}

}  // namespace

absl::StatusOr<Average> AverageCheckpoints(const std::vector<fs::path>& files,
                                           const fs::path& folder, RewriteDescription rewrite) {
  if (std::ranges::all_of(files, IsTfCheckpoint)) return AverageBundles(files, folder);
  if (std::ranges::none_of(files, IsTfCheckpoint)) return AverageTorch(files, folder, rewrite);
  return Invalid("torch and TensorFlow checkpoints cannot be averaged with each other");
}

}  // namespace cairn::formats
