// The commit loop and its derived files, when the disk lets them down.
#include "server/service/engine/engine.h"

#include <gmock/gmock.h>

#include "tests/unit/server/service/test_server.h"

namespace cairn::server {
namespace {

// Files may be missing after a fault, but those that are there must be right.
void ExpectNothingMisleads(const fs::path& project) {
  const fs::path results = project / ".cairn/results/e";
  for (const fs::path& output : {results / "make/out", results / "use/score"}) {
    const bool looks_whole = fs::is_symlink(output.parent_path() / kProvenanceName);
    if (looks_whole || fs::exists(output)) {
      EXPECT_THAT(TextIn(output), testing::AnyOf("12345", "12345\n")) << output;
    }
  }
  for (const auto& entry : fs::recursive_directory_iterator(project / ".cairn/store")) {
    const fs::path& path = entry.path();
    if (path.filename() == kProvenanceName) {
      EXPECT_EQ(Provenance::Parse(TextIn(path)).status(), absl::OkStatus()) << path;
    }
    if (path.parent_path().filename() == "code" && !path.filename().native().starts_with('.')) {
      EXPECT_EQ(Listing::Of(path).value().Digest().value(), path.filename().native());
    }
  }
}

void ExpectAllResults(const fs::path& project, const std::string& number) {
  const fs::path results = project / ".cairn/results/e";
  EXPECT_EQ(TextIn(results / "make/out"), number);
  EXPECT_EQ(TextIn(results / "use/score"), number + "\n");
  const auto make = Provenance::Parse(TextIn(results / "make" / kProvenanceName));
  const auto use = Provenance::Parse(TextIn(results / "use" / kProvenanceName));
  ASSERT_TRUE(make.ok() && use.ok());
  EXPECT_EQ(DigestOf(make->canonical_form), make->id);
  ASSERT_EQ(use->uses.size(), 1U);
  EXPECT_EQ(use->uses[0].job_id, make->id);
  EXPECT_EQ(use->uses[0].digest.value_or(""), DigestOf(number));
  ASSERT_EQ(make->attempts.size(), make->last_attempt);
  EXPECT_EQ(
      TextIn(project / ".cairn/store" / Store::CodeFolder(make->attempts[0].code) / "tool.sh"),
      "tool");
}

// Submits and runs TwoJobs while the disk is faulty, and returns whether the submission was
// accepted.
bool RunThroughFault(TestServer& server, FaultyDisk& disk, const fs::path& project) {
  disk.Arm();
  const absl::Status submitted = server.Submit();
  EXPECT_EQ(server.RunJobs("12345"), submitted.ok() ? 2 : 0);
  disk.Heal();
  ExpectNothingMisleads(project);
  if (submitted.ok()) {
    EXPECT_THAT(server.engine().store().ReadAllHeldInputs().value().paths,
                testing::Contains((project / "data").native()));
  } else {
    EXPECT_THAT(std::string(submitted.message()), testing::HasSubstr("cannot "));
    EXPECT_EQ(server.CountJobs(), 0U);
  }
  return submitted.ok();
}

TEST(Engine, AfterAFaultAtAnyStepTheNextSubmissionMendsAllAndNoJobRunsTwice) {
  ForEachFault(25, [](FaultyDisk& disk, const fs::path& project) {
    TestServer server(project, disk);
    const bool has_run = RunThroughFault(server, disk, project);
    ASSERT_EQ(server.Submit(), absl::OkStatus());
    EXPECT_EQ(server.RunJobs("12345"), has_run ? 0 : 2);
    ExpectAllResults(project, "12345");
  });
}

TEST(Engine, AfterAFaultAtAnyStepTheNextServerWritesWhatIsMissingUnasked) {
  ForEachFault(25, [](FaultyDisk& disk, const fs::path& project) {
    {
      TestServer server(project, disk);
      if (!RunThroughFault(server, disk, project)) return;
    }
    EXPECT_EQ(TestServer(project).RunJobs("other"), 0);
    ExpectAllResults(project, "12345");
  });
}

TEST(Engine, ADiscardedResultIsNotShownEvenIfTheDiskIsFull) {
  const Scratch project;
  FaultyDisk disk(Fault::kFullDisk, 0);
  TestServer server(project.path(), disk);
  ASSERT_EQ(server.Submit(), absl::OkStatus());
  ASSERT_EQ(server.RunJobs("1"), 2);

  disk.Arm();
  v1::SteerRequest rerun;
  rerun.set_action(v1::ACTION_RERUN);
  rerun.add_targets("e/make");
  v1::SteerResponse response;
  ASSERT_EQ(Steer(server.engine(), rerun, response), absl::OkStatus());
  EXPECT_EQ(server.RunJobs("2"), 2);
  EXPECT_EQ(TextIn(project.path() / ".cairn/results/e/use/score"), "(missing)");

  disk.Heal();
  ASSERT_EQ(server.Submit(), absl::OkStatus());
  ExpectAllResults(project.path(), "2");
}

TEST(Engine, ASubmissionThatTheDatabaseHasNoRoomForLeavesNoTrace) {
  const Scratch project;
  const TwoJobs large = {.make_runs = std::string(20'000, 'x')};
  {
    TestServer server(project.path());
    const auto limit_pages = [&](const char* pragma) {
      return server.engine().Read([&](Ledger& ledger) {
        ledger.db.ForReading().RunScript(pragma);
        return absl::OkStatus();
      });
    };
    // SQLite raises this limit to the pages that it already has.
    ASSERT_EQ(limit_pages("PRAGMA max_page_count=1"), absl::OkStatus());
    EXPECT_EQ(server.Submit(large).code(), absl::StatusCode::kResourceExhausted);
    EXPECT_EQ(server.CountJobs(), 0U);
    ASSERT_EQ(limit_pages("PRAGMA max_page_count=1000000"), absl::OkStatus());
    EXPECT_EQ(server.Submit(large), absl::OkStatus());
  }
  EXPECT_EQ(TestServer(project.path()).RunJobs("1"), 2);
  ExpectAllResults(project.path(), "1");
}

TEST(Engine, WithoutItsDatabaseItFindsTheResultsInTheStoreAndWritesTheSameProvenance) {
  const Scratch project;
  const fs::path provenance = project.path() / ".cairn/results/e/use" / kProvenanceName;
  {
    TestServer server(project.path());
    ASSERT_EQ(server.Submit(), absl::OkStatus());
    ASSERT_EQ(server.RunJobs("1"), 2);
  }
  const std::string before = TextIn(provenance);
  ASSERT_TRUE(fs::remove(project.path() / ".cairn/cairn.db"));
  fs::remove_all(project.path() / ".cairn/results");

  TestServer server(project.path());
  ASSERT_EQ(server.Submit(), absl::OkStatus());
  EXPECT_EQ(server.RunJobs("other"), 0);
  ExpectAllResults(project.path(), "1");
  EXPECT_EQ(TextIn(provenance), before);
}

}  // namespace
}  // namespace cairn::server
