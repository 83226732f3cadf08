// Each write of the store, with each of its steps failing in turn.
#include "server/service/store/store.h"

#include <gmock/gmock.h>

#include "tests/unit/server/service/faulty_disk.h"

namespace cairn::server {
namespace {

const std::string kJob = DigestOf("a job");

// Makes the files of a successful attempt, and returns its provenance. The folder `model` has the
// file `weights` with `text`, and a link that leads nowhere.
Provenance MakeResult(const Store& store, uint32_t attempt, const std::string& text) {
  const AttemptPaths paths(kJob, attempt);
  const fs::path model = paths.work() / "model";
  PutText(store.PathOf(model / "weights"), text);
  fs::create_symlink("nowhere", store.PathOf(model / "link"));
  PutText(store.PathOf(paths.log()), "log");
  Provenance record = {.id = kJob,
                       .canonical_form = "a secret",
                       .finished = {0},
                       .last_attempt = attempt,
                       .result_attempt = attempt};
  record.params["password"] = "a secret";
  record.attempts.push_back({attempt, "succeeded"});
  record.outputs.push_back({.name = "model",
                            .path = model.native(),
                            .digest = Listing::Of(store.PathOf(model)).value().Digest().value(),
                            .is_folder = true,
                            .attempt = attempt});
  if (attempt > 1) record.discarded_through = attempt - 1;
  return record;
}

// The weights of the finished result that the store has, whose digest ReadResult has checked.
std::string WeightsIn(const Store& store, ProvenanceVersion version = ProvenanceVersion::kCurrent) {
  const std::optional<core::StoredResult> result = store.ReadResult(kJob, version);
  if (!result) return "(none)";
  if (result->finished.empty()) return "(damaged)";
  return TextIn(store.PathOf(result->outputs.at(0).path) / "weights");
}

TEST(Store, AProvenanceIsReplacedWholeOrNotAtAll) {
  ForEachFault(2, [](FaultyDisk& disk, const fs::path& folder) {
    const Store store(Workspace(folder / "ours"), disk);
    ASSERT_EQ(store.WriteProvenance(MakeResult(store, 1, "old")), absl::OkStatus());
    const Provenance next = MakeResult(store, 2, "new");
    disk.Arm();
    const bool is_written = store.WriteProvenance(next).ok();
    disk.Heal();
    EXPECT_THAT(WeightsIn(store), testing::AnyOf("new", is_written ? "new" : "old"));
    ASSERT_EQ(store.WriteProvenance(next), absl::OkStatus());
    EXPECT_EQ(WeightsIn(store), "new");
    EXPECT_EQ(store.ReadProvenance(kJob).value().attempts.size(), 2U);
  });
}

TEST(Store, AnOlderDatabaseDoesNotReplaceALaterProvenance) {
  const Scratch folder;
  const Store store(Workspace(folder.path() / "ours"));
  ASSERT_EQ(store.WriteProvenance(MakeResult(store, 2, "later")), absl::OkStatus());
  ASSERT_EQ(store.WriteProvenance(MakeResult(store, 1, "earlier")), absl::OkStatus());
  EXPECT_EQ(WeightsIn(store), "later");
}

TEST(Store, AnAlteredOutputIsNoResult) {
  const Scratch folder;
  const Store store(Workspace(folder.path() / "ours"));
  ASSERT_EQ(store.WriteProvenance(MakeResult(store, 1, "right")), absl::OkStatus());
  PutText(store.JobFolder(kJob) / "attempt-1/model/weights", "wrong");
  EXPECT_EQ(WeightsIn(store), "(damaged)");
}

TEST(Store, ASupersededProvenanceOutlastsTheNextOneOrItsLossIsReported) {
  ForEachFault(3, [](FaultyDisk& disk, const fs::path& folder) {
    constexpr auto kKept = ProvenanceVersion::kSuperseded;
    const Store store(Workspace(folder / "ours"), disk);
    ASSERT_EQ(store.WriteProvenance(MakeResult(store, 1, "before the edit")), absl::OkStatus());
    disk.Arm();
    const bool is_kept = store.KeepProvenanceAs(kJob, kKept).ok();
    disk.Heal();
    if (!is_kept) {
      ASSERT_EQ(store.KeepProvenanceAs(kJob, kKept), absl::OkStatus());
    }
    ASSERT_EQ(store.WriteProvenance(MakeResult(store, 2, "after it")), absl::OkStatus());
    EXPECT_EQ(WeightsIn(store, kKept), "before the edit");
  });
}

TEST(Store, AColleaguesResultArrivesWholeOrNotAtAll) {
  ForEachFault(15, [](FaultyDisk& disk, const fs::path& folder) {
    const Store theirs(Workspace(folder / "theirs"));
    const Store ours(Workspace(folder / "ours"), disk);
    ASSERT_EQ(theirs.WriteProvenance(MakeResult(theirs, 1, "theirs")), absl::OkStatus());
    const core::StoredResult result = theirs.ReadResult(kJob).value();
    disk.Arm();
    const bool is_copied = ours.CopyResultFrom(theirs, kJob, /*last_attempt=*/2, result).ok();
    disk.Heal();
    EXPECT_THAT(WeightsIn(ours), testing::AnyOf("theirs", is_copied ? "theirs" : "(none)"));
    if (!is_copied) {
      ASSERT_EQ(ours.CopyResultFrom(theirs, kJob, /*last_attempt=*/2, result), absl::OkStatus());
    }
    fs::remove_all(theirs.location());
    EXPECT_EQ(WeightsIn(ours), "theirs");
    const Provenance copy = ours.ReadProvenance(kJob).value();
    EXPECT_GT(copy.result_attempt, 2U);
    EXPECT_EQ(copy.DiscardedThrough(), copy.result_attempt - 1);
    EXPECT_EQ(copy.attempts.at(0).workspace, (folder / "theirs").native());
  });
}

TEST(Store, AResultIsLentWholeOrNotAtAllAndWithoutItsParameters) {
  ForEachFault(15, [](FaultyDisk& disk, const fs::path& folder) {
    const Store store(Workspace(folder / "ours"), disk);
    const Store shared(Workspace(folder / "shared"));
    ASSERT_EQ(store.WriteProvenance(MakeResult(store, 1, "lent")), absl::OkStatus());
    fs::permissions(store.JobFolder(kJob) / "attempt-1/model", fs::perms(0755));
    fs::permissions(store.JobFolder(kJob) / "attempt-1/model/weights", fs::perms(0444));
    disk.Arm();
    const bool is_lent = store.StartSharing(folder / "shared", std::nullopt).ok();
    disk.Heal();
    EXPECT_THAT(WeightsIn(shared), testing::AnyOf("lent", is_lent ? "lent" : "(none)"));
    ASSERT_EQ(store.StartSharing(folder / "shared", std::nullopt).status(), absl::OkStatus());
    EXPECT_EQ(WeightsIn(shared), "lent");
    EXPECT_THAT(TextIn(store.LentFolder(kJob) / kProvenanceName),
                testing::Not(testing::HasSubstr("secret")));
  });
}

TEST(Store, WhatWasHeldOrWantedStaysSoIfMoreCannotBeRecorded) {
  ForEachFault(4, [](FaultyDisk& disk, const fs::path& folder) {
    const Store store(Workspace(folder / "ours"), disk);
    ASSERT_EQ(store.WriteHeldInputs("e", {.paths = {"/a"}}), absl::OkStatus());
    ASSERT_EQ(store.AddWantedEpochs(kJob, {.epochs = {1}}), absl::OkStatus());
    disk.Arm();
    const bool is_held = store.WriteHeldInputs("e", {.paths = {"/a", "/b"}}).ok();
    const bool is_wanted = store.AddWantedEpochs(kJob, {.epochs = {2}}).ok();
    disk.Heal();
    const std::set<std::string> paths = store.ReadAllHeldInputs().value().paths;
    const std::set<int64_t> epochs = store.ReadWantedEpochs(kJob).epochs;
    EXPECT_TRUE(paths.contains("/a") && (paths.contains("/b") || !is_held));
    EXPECT_TRUE(epochs.contains(1) && (epochs.contains(2) || !is_wanted));
  });
}

TEST(Store, RemovingResultsSparesTheUsersFilesAndOtherExperimentsInputs) {
  const Scratch folder;
  const Store store(Workspace(folder.path() / "ours"));
  const db::Output score = {.name = "score", .json = "1"};
  for (const char* name : {"plain", "annotated", "read"}) {
    ASSERT_EQ(store.ShowResult("e", name, kJob, {&score}), absl::OkStatus());
  }
  const fs::path results = store.ResultsOf("e");
  PutText(results / "annotated/notes.txt", "mine");
  ASSERT_EQ(store.WriteHeldInputs("other", {.results = {"e/read"}}), absl::OkStatus());
  store.RemoveResults("e");
  EXPECT_FALSE(fs::exists(results / "plain"));
  EXPECT_FALSE(fs::exists(results / "annotated/score"));
  EXPECT_EQ(TextIn(results / "annotated/notes.txt"), "mine");
  EXPECT_EQ(TextIn(results / "read/score"), "1\n");

  // While a record is damaged, any folder may be an input.
  PutText(folder.path() / "ours/inputs/other.json", "{");
  store.RemoveResults("e");
  EXPECT_EQ(TextIn(results / "read/score"), "1\n");
  store.ReleaseInputs("other");
  store.RemoveResults("e");
  EXPECT_FALSE(fs::exists(results / "read"));
}

}  // namespace
}  // namespace cairn::server
