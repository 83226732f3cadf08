#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <cmath>
#include <nlohmann/json.hpp>
#include <numeric>

#include "storage/formats/binary/bytes.h"
#include "storage/formats/checkpoints/model_dir.h"
#include "storage/formats/checkpoints/pickle.h"
#include "storage/formats/checkpoints/tf_bundle.h"
#include "storage/formats/checkpoints/torch_checkpoint.h"
#include "storage/formats/datasets/hdf.h"
#include "storage/formats/epochs/learning_rates.h"
#include "storage/formats/text/py_literal.h"

namespace cairn::formats {
namespace {

using ::testing::ElementsAre;
using ::testing::HasSubstr;
using std::string_literals::operator""s;  // NOLINT(misc-unused-using-decls): a false alarm.
using Json = nlohmann::json;

const fs::path kFiles = "tests/data/returnn-files";

Json Expected() { return Json::parse(ReadFile(kFiles / "expected.json").value()); }

template <typename Result>
std::string Error(const Result& result) {
  return std::string(result.status().message());
}

void ExpectTensor(const TensorFile& file, size_t index, const Json& expected) {
  const TensorType& type = file.type(index);
  EXPECT_EQ(Json(InfoOf(type.dtype).name), expected.at("dtype"));
  EXPECT_EQ(Json(type.shape), expected["shape"]);
  const std::string bytes = file.Read(index).value();
  double sum = 0, abs_sum = 0;
  for (ByteReader in(bytes); !in.done();) {
    const double value = type.dtype == DType::kInt64 ? in.Fixed<int64_t>() : in.Fixed<float>();
    sum += value;
    abs_sum += std::abs(value);
  }
  EXPECT_NEAR(sum, expected["sum"], 1e-9);
  EXPECT_NEAR(abs_sum, expected["abs_sum"], 1e-9);
}

void ExpectTensors(const fs::path& checkpoint, const Json& expected) {
  const auto file = OpenCheckpoint(LocateCheckpoint(checkpoint).value()).value();
  EXPECT_EQ(file->weights().size(), expected.size());
  for (const auto& [name, index] : file->weights()) {
    SCOPED_TRACE(name);
    ExpectTensor(*file, index, expected.at(name));
  }
}

void ExpectValue(const TorchCheckpoint& file, const PyValue& value, const Json& expected) {
  using Kind = PyValue::Kind;
  if (value.is(Kind::kTensor)) return ExpectTensor(file, value.integer, expected);
  if (value.is(Kind::kDict)) {
    ASSERT_EQ(value.items.size(), 2 * expected.size());
    for (size_t i = 0; i < value.items.size(); i += 2) {
      const PyValue& key = value.items[i];
      ExpectValue(file, value.items[i + 1],
                  expected.at(key.is(Kind::kInt) ? std::to_string(key.integer) : key.text));
    }
  } else if (expected.is_array()) {
    ASSERT_EQ(value.items.size(), expected.size());
    for (size_t i = 0; i < expected.size(); ++i) ExpectValue(file, value.items[i], expected[i]);
  } else {
    EXPECT_EQ(value.number()            ? Json(*value.number())
              : value.is(Kind::kBool)   ? Json(value.integer != 0)
              : value.is(Kind::kString) ? Json(value.text)
                                        : Json(),
              expected);
  }
}

TEST(ReturnnFiles, TorchFilesHoldTheExpectedValuesBesideTheirWeights) {
  const Json torch = Expected()["torch"];
  std::vector<Json> files = {torch["average"], torch["optimizer"]};
  for (const auto& [name, expected] : torch["checkpoints"].items()) {
    files.emplace_back(expected)["file"] = "models/" + name;
  }
  for (const Json& expected : files) {
    const auto file =
        TorchCheckpoint::Open(kFiles / "torch" / expected["file"].get<std::string>()).value();
    for (const auto& [key, wanted] : expected.items()) {
      if (key == "file" || key == "tensors" || key == "epochs") continue;
      SCOPED_TRACE(key);
      const bool is_inner = key == "state" || key == "param_groups";
      const PyValue* value = (is_inner ? *file->root().Find("optimizer") : file->root()).Find(key);
      ASSERT_NE(value, nullptr);
      ExpectValue(*file, *value, wanted);
    }
  }
}

TEST(ReturnnFiles, CheckpointsAndScoresHaveTheExpectedValues) {
  for (const char* framework : {"torch", "tf"}) {
    const Json expected = Expected()[framework];
    const fs::path folder = kFiles / framework;
    for (const auto& [name, checkpoint] : expected["checkpoints"].items()) {
      ExpectTensors(folder / "models" / name, checkpoint["tensors"]);
    }
    ExpectTensors(folder / expected["average"]["file"].get<std::string>(),
                  expected["average"]["tensors"]);
    const LearningRates epochs = ReadLearningRates(folder / "learning_rates").value();
    EXPECT_EQ(epochs.size(), expected["learning_rate"].size());
    for (const auto& [number, epoch] : epochs) {
      EXPECT_EQ(epoch.learning_rate,
                expected["learning_rate"].at(std::to_string(number)).get<double>());
      EXPECT_EQ(epoch.scores.size(), expected["best_epoch"].size());
      for (const auto& [key, score] : epoch.scores) {
        EXPECT_EQ(score,
                  expected["best_epoch"].at(key)["values"][std::to_string(number)].get<double>());
      }
    }
  }
}

TEST(ReturnnFiles, HdfOfBothWritersHasTheExpectedValues) {
  const Json files = Expected()["hdf"];
  for (const auto& [name, expected] : files.items()) {
    const auto file = HdfReader::Open(kFiles / "hdf" / name).value();
    ASSERT_EQ(Json(file->size()), expected["num_seqs"]);
    EXPECT_EQ(file->streams().size(), expected["streams"].size());
    for (const auto& [key, stream] : file->streams()) {
      const Json& facts = expected["streams"].at(key);
      EXPECT_EQ(Json(stream.dim), facts["dim"]);
      EXPECT_EQ(Json(stream.sparse ? 1 : 2), facts["ndim"]);
      EXPECT_EQ(Json(stream.labels), facts["labels"]);
      for (int64_t i = 0; i < file->size(); ++i) {
        EXPECT_EQ(Json(file->ReadTag(i).value()), expected["tags"][i]);
        EXPECT_EQ(Json(stream.frames(i)), facts["lengths"][i]);
        std::vector<float> values(stream.frames(i) * (stream.sparse ? 1 : stream.dim));
        ASSERT_TRUE(file->Read(key, i, 0, values).ok());
        EXPECT_NEAR(std::accumulate(values.begin(), values.end(), 0.0), facts["sums"][i], 1e-9);
      }
    }
  }
  EXPECT_THAT(Error(HdfReader::Open(kFiles / "expected.json")), HasSubstr("as a RETURNN HDF"));
}

TEST(LearningRates, EveryFormThatReturnnEverWrote) {
  const LearningRates epochs = ParseLearningRates(R"({
    1: EpochData(learningRate=1e-05, error={'d': nan, "it's\x21": 1, 'e': None}),
    2: EpochData(learning_rate=np.float32(0.2), meta={'a': (1,)}, error={'d': float('inf')}),
    3: EpochData(learningRate=1.0, error={'d': np.float64(nan), ':meta:cpu': 'x'}),
    4: EpochData(1.0, {'d': -inf}), 5: EpochData(learningRate=1.0, error={'d': np.int64(2)}),
    6: EpochData(learningRate=1.0, error={'d': 2.0}), 7: EpochData(learningRate=1.0, error=0.5),
    8: EpochData(learningRate=None, error=None), 9: EpochData(learningRate=1.0, error={}),
  })")
                                   .value();
  EXPECT_THAT(RankEpochs(epochs, "d").value(), ElementsAre(4, 5, 6, 2));
  EXPECT_EQ(epochs.at(2).learning_rate, 0.2);
  EXPECT_THAT(Error(RankEpochs(epochs, "x")), HasSubstr("keys are: d, it's!, old_format_score"));
  EXPECT_THAT(Error(RankEpochs({{1, epochs.at(1)}}, "d")), HasSubstr("NaN in every epoch"));
  EXPECT_EQ(FormatLearningRates({{1, epochs.at(1)}, {9, epochs.at(9)}}),
            "{\n1: EpochData(learningRate=1e-05, error={'d': float('nan'), 'it\\'s!': 1.0}),\n"
            "9: EpochData(learningRate=1.0, error={}),\n}\n");
}

TEST(LearningRates, CodeIsRefused) {
  EXPECT_THAT(Error(ParseLearningRates("{1: EpochData(error={'a': len('x')})}")),
              HasSubstr("never run"));
  EXPECT_THAT(Error(ParseLearningRates("{\n1: 2 + 3}")), HasSubstr("line 2: expected ','"));
  EXPECT_THAT(Error(ParseLearningRates("{1: EpochData(")), HasSubstr("the text ends"));
  EXPECT_THAT(Error(ParsePyLiteral(std::string(100000, '['))), HasSubstr("nested"));
}

TEST(Pickle, KeepsPlainValues) {
  const PyValue root = PyValue::Dict(
      {{"big", PyValue::Int(-5'000'000'000)},
       {"all",
        PyValue::Tuple({PyValue::Float(0.1), {}, PyValue::Bool(true), PyValue::Tensor(0)})}});
  const std::vector<TensorType> tensors = {{DType::kBFloat16, {2, 3}}};
  const std::string bytes = WritePickle(root, tensors);
  const Pickle read = ReadPickle(bytes).value();
  EXPECT_EQ(read.root.Find("big")->integer, -5'000'000'000);
  EXPECT_THAT(read.tensors.at(0).strides, ElementsAre(3, 1));
  EXPECT_EQ(WritePickle(read.root, {read.tensors[0].type}), bytes);
  for (size_t size = 0; size < bytes.size(); ++size)
    EXPECT_FALSE(ReadPickle(bytes.substr(0, size)).ok());
}

TEST(Pickle, RefusesWhatIsNotTensorData) {
  EXPECT_THAT(Error(ReadPickle("cbuiltins\nprint\n)R.")), HasSubstr("names builtins.print"));
  EXPECT_THAT(Error(ReadPickle("]q\0h\0a."s)), HasSubstr("nested without end"));
  std::string doubling = "Nq\0"s;
  for (int i = 0; i < 50; ++i) doubling += "h\0\x86q\0"s;
  EXPECT_THAT(Error(ReadPickle(doubling + ".")), HasSubstr("nested without end"));
  std::string beyond = WritePickle(PyValue::Tensor(0), {{DType::kFloat32, {2}}});
  beyond[beyond.find("QJ") + 2] = 1;  // The offset.
  EXPECT_THAT(Error(ReadPickle(beyond)), HasSubstr("cannot be"));
}

TEST(TfBundle, IndexSurvivesWriting) {
  const BundleIndex index =
      ParseBundleIndex(ReadFile(kFiles / "tf/models/epoch.001.index").value()).value();
  const BundleIndex again = ParseBundleIndex(FormatBundleIndex(index)).value();
  ASSERT_EQ(again.entries.size(), 5);
  for (size_t i = 0; i < again.entries.size(); ++i) {
    const BundleEntry &a = index.entries[i], &b = again.entries[i];
    EXPECT_EQ(std::tie(a.name, a.type, a.offset, a.checksum),
              std::tie(b.name, b.type, b.offset, b.checksum));
  }
}

TEST(TensorMean, SumsInFloat64) {
  TensorMean mean(DType::kFloat32);
  for (const float value : {1e9F, 3.0F, -1e9F}) {
    std::string bytes;
    AppendNumber(value, bytes);
    mean.Add(bytes);
  }
  EXPECT_EQ(ByteReader(std::move(mean).Finish()).Fixed<float>(), 1);
}

}  // namespace
}  // namespace cairn::formats
