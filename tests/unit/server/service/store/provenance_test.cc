#include "server/service/store/provenance.h"

#include <gmock/gmock.h>

namespace cairn::server {
namespace {

// Users read these files, and later versions must, so each key and the layout are pinned.
constexpr std::string_view kEveryKey = R"({
 "accepted": 7,
 "attempts": [
  {
   "code": "d4",
   "number": 4,
   "outcome": "succeeded",
   "seconds": 2.0,
   "software": {
    "type": "venv"
   },
   "started": "2026-01-02T03:04:05+00:00",
   "workers": [
    "w"
   ],
   "workspace": "/theirs"
  }
 ],
 "basis": 18446744073709551615,
 "canonical_form": "{}",
 "consumed": [
  {
   "digest": "d3",
   "job": "cd34",
   "name": "b",
   "output": "out"
  },
  {
   "job": "ef56",
   "name": "c",
   "output": "out"
  }
 ],
 "discarded_through": 2,
 "finished": [
  3
 ],
 "format": 1,
 "id": "ab12",
 "inputs": {
  "/data": {
   "digest": "d2"
  },
  "/large": {
   "id": "v1"
  }
 },
 "kind": "command",
 "last_attempt": 5,
 "mixed": true,
 "names": [
  "e/a"
 ],
 "outputs": {
  "out": {
   "attempt": 4,
   "bytes": 9,
   "digest": "d5",
   "folder": false,
   "path": "ab/ab12/attempt-4/out",
   "removed": true,
   "stamp": "s"
  },
  "wer": {
   "attempt": 4,
   "digest": "d6",
   "value": 0.25
  }
 },
 "params": {
  "run": "x"
 },
 "result_attempt": 4,
 "revision": 2,
 "sources": [
  {
   "digest": "d1",
   "path": "/a.py"
  }
 ],
 "superseded": true
}
)";

TEST(Provenance, EveryKeyIsReadIntoItsField) {
  const Provenance record = Provenance::Parse(kEveryKey).value();
  EXPECT_EQ(record.last_attempt, 5U);
  EXPECT_EQ(record.result_attempt, 4U);
  EXPECT_EQ(record.basis, UINT64_MAX);
  EXPECT_EQ(record.inputs.at("/data").digest, "d2");
  EXPECT_EQ(record.inputs.at("/large").id, "v1");
  EXPECT_EQ(record.uses.at(0).job_id, "cd34");
  EXPECT_FALSE(record.uses.at(1).digest.has_value());
  EXPECT_EQ(record.attempts.at(0).workspace, "/theirs");
  EXPECT_TRUE(record.outputs.at(0).removed);
  EXPECT_EQ(record.outputs.at(1).json, "0.25");
  EXPECT_EQ(record.Serialize(), kEveryKey);
}

TEST(Provenance, WhatAJobLacksHasNoKey) {
  const std::string text = Provenance{.id = "ab12", .kind = "command"}.Serialize();
  EXPECT_EQ(nlohmann::json::parse(text).dump(),
            R"({"finished":[],"format":1,"id":"ab12","kind":"command","last_attempt":0,)"
            R"("result_attempt":0,"revision":0})");
  EXPECT_EQ(Provenance::Parse(text).value().Serialize(), text);
}

TEST(Provenance, AFileThatIsCutShortOrOfANewerFormatIsRefused) {
  for (size_t size = 0; size + 1 < kEveryKey.size(); size += 7) {
    EXPECT_TRUE(absl::IsFailedPrecondition(Provenance::Parse(kEveryKey.substr(0, size)).status()));
  }
  nlohmann::json newer = nlohmann::json::parse(kEveryKey);
  newer["format"] = 2;
  EXPECT_TRUE(absl::IsFailedPrecondition(Provenance::Parse(newer.dump()).status()));
}

TEST(Provenance, AValueOfTheWrongTypeIsAnErrorAndNoException) {
  const nlohmann::json leaves = nlohmann::json::parse(kEveryKey).flatten();
  for (const auto& leaf : leaves.items()) {
    const std::string& where = leaf.key();
    nlohmann::json file = nlohmann::json::parse(kEveryKey);
    file[nlohmann::json::json_pointer(where)] = nlohmann::json::object();
    const bool may_be_anything = where.starts_with("/params") || where.ends_with("/value") ||
                                 where.starts_with("/attempts/0/software");
    EXPECT_EQ(Provenance::Parse(file.dump()).ok(), may_be_anything) << where;
  }
}

// The release did not write `discarded_through`.
TEST(Provenance, MoreSuccessesThanLengthsShowARerun) {
  Provenance record = {.finished = {3, 6}};
  record.attempts = {{1, "succeeded"}, {2, "error"}, {3, "succeeded"}};
  EXPECT_EQ(record.DiscardedThrough(), 0U);
  record.finished = {6};
  EXPECT_EQ(record.DiscardedThrough(), 1U);
  record.discarded_through = 0;
  EXPECT_EQ(record.DiscardedThrough(), 0U);
}

}  // namespace
}  // namespace cairn::server
