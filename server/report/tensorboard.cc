// An event file is a TFRecord file of `tensorflow.Event` messages. Few of their fields are needed,
// so they are written by number.
#include "server/report/tensorboard.h"

#include <google/protobuf/unknown_field_set.h>

#include <bit>

#include "storage/formats/binary/bytes.h"
#include "storage/formats/checkpoints/tf_checksum.h"

namespace cairn::report {
namespace {

using Fields = google::protobuf::UnknownFieldSet;

enum EventField { kWallTime = 1, kStep = 2, kFileVersion = 3, kSummary = 5 };
enum SummaryField { kValue = 1 };
enum ValueField { kTag = 1, kSimpleValue = 2 };

std::string Encode(const Fields& fields) {
  std::string bytes;
  return fields.SerializeToString(&bytes) ? bytes : "";
}

std::string WithChecksum(std::string bytes) {
  formats::AppendNumber(formats::TfChecksum(bytes), bytes);
  return bytes;
}

std::string Record(Fields& event, double unix_seconds) {
  event.AddFixed64(kWallTime, std::bit_cast<uint64_t>(unix_seconds));
  const std::string bytes = Encode(event);
  std::string length;
  formats::AppendNumber<uint64_t>(bytes.size(), length);
  return WithChecksum(length) + WithChecksum(bytes);
}

}  // namespace

std::string EncodeEventFile(const v1::JobCurves& job, double unix_seconds) {
  Fields header;
  header.AddLengthDelimited(kFileVersion, "brain.Event:2");
  std::string file = Record(header, unix_seconds);
  for (const v1::Curve& curve : job.curves()) {
    for (int i = 0; i < curve.steps_size(); ++i) {
      Fields value, summary, event;
      value.AddLengthDelimited(kTag, curve.name());
      value.AddFixed32(kSimpleValue, std::bit_cast<uint32_t>(static_cast<float>(curve.values(i))));
      summary.AddLengthDelimited(kValue, Encode(value));
      event.AddVarint(kStep, curve.steps(i));
      event.AddLengthDelimited(kSummary, Encode(summary));
      file += Record(event, unix_seconds);
    }
  }
  return file;
}

}  // namespace cairn::report
