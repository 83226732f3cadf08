// What happens before a job starts: the check of its inputs, its files, variables and script.
#include <algorithm>
#include <chrono>
#include <random>

#include "absl/strings/str_cat.h"
#include "base/shell_word.h"
#include "storage/files/process.h"
#include "tests/unit/worker/agent/attempt_fixture.h"
#include "worker/agent/inputs/checker.h"
#include "worker/agent/launch/prepare.h"
#include "worker/agent/launch/shell_script.h"

namespace cairn::worker {
namespace {

using Launch = AttemptFixture;

TEST_F(Launch, AnInputIsWaitedForAndMustThenStayUntouched) {
  const fs::path path = root_ / "input";
  v1::InputCheck& input = *job_.add_inputs();
  input.set_path(path.native());
  input.set_digest(DigestOf("data"));
  InputChecker checker(store_);
  Sightings sightings;
  const auto give_up = [] { return false; };
  EXPECT_EQ(checker.Check(job_, sightings, give_up).value().outcome(), v1::OUTCOME_INPUT_CHANGED);
  const auto arrive = [&] {
    AppendTo(path, "data");
    return true;
  };
  EXPECT_FALSE(checker.Check(job_, sightings, arrive).has_value());
  EXPECT_FALSE(checker.Check(job_, sightings, give_up).has_value());
  fs::last_write_time(path, fs::last_write_time(path) + std::chrono::seconds(5));
  EXPECT_THAT(checker.Check(job_, sightings, give_up).value().message(),
              testing::HasSubstr("was changed while the job ran"));
}

TEST_F(Launch, EachRankOfANodeGetsItsPlaceInTheGang) {
  job_.set_params_json(R"({"run": ["a", "b c"], "env": {"LIST": ["x", "y"], "RANK": "9"}})");
  job_.set_ranks(4);
  job_.set_node(1);
  job_.set_master_address("127.0.0.1");
  job_.mutable_needs()->set_nodes(2);
  job_.mutable_needs()->set_cpu(6);
  const std::vector<supervisor::Process> processes = Prepare(store_, job_).value();
  ASSERT_EQ(processes.size(), 2U);
  EXPECT_EQ(processes[1].folder, FilesOfRank(3).work().native());
  EXPECT_THAT(processes[1].argv, testing::ElementsAre("a", "b c"));
  for (const char* variable :
       {"RANK=3", "LOCAL_RANK=1", "WORLD_SIZE=4", "OMP_NUM_THREADS=3", "LIST=x\ny"}) {
    EXPECT_THAT(processes[1].environment, testing::Contains(variable));
  }
}

TEST_F(Launch, AnAttemptsFolderIsNeverUsedTwice) {
  ASSERT_TRUE(Prepare(store_, job_).ok());
  EXPECT_TRUE(absl::IsAlreadyExists(Prepare(store_, job_).status()));
  Unprepare(store_, job_);
  EXPECT_TRUE(fs::is_empty(FilesOfRank().work().parent_path()));
}

TEST_F(Launch, JobsInheritNeitherTheTokenNorTheWorkersRank) {
  for (const char* name : {"CAIRN_TOKEN", "RANK", "PMI_RANK", "SLURM_PROCID", "PMIX_MCA_gds"}) {
    SetVariable(name, "marked");
  }
  std::vector<std::string> inherited = InheritedEnvironment();
  std::erase_if(inherited, [](const std::string& entry) { return !entry.ends_with("=marked"); });
  EXPECT_THAT(inherited, testing::ElementsAre("PMIX_MCA_gds=marked"));
}

TEST(AddChecks, ChecksWhatTheShellWouldPassOver) {
  EXPECT_EQ(AddChecks("python train.py > log"), "");
  EXPECT_THAT(AddChecks("a && b\nc"), testing::HasSubstr("a && b; cairn_check\nc"));
  EXPECT_THAT(AddChecks("a & b"), testing::HasSubstr("a & cairn_started; b"));
  for (const char* script : {"[ -f x ] && b\nc", "echo 'a && b'; c", "cat <<E\na && b\nE\nc"}) {
    EXPECT_THAT(AddChecks(script), testing::HasSubstr(script));
  }
}

TEST(AddChecks, KeepsTheNumberOfEachLineOfAnyText) {
  const std::vector<std::string_view> pieces = {
      "a", " ",  "\n", "&&", "||", ";",  "&",     "|",     "$(",  ")",  "(",   "'",    "\"",
      "`", "\\", "#",  "${", "}",  "{ ", "<<E\n", "\nE\n", "if ", "fi", "$((", "exit", "case "};
  for (unsigned seed = 0; seed < 3000; ++seed) {
    std::mt19937 random(seed);
    std::string script = "a;";
    for (auto count = random() % 12; count > 0; --count) script += pieces[random() % pieces.size()];
    script += "\nlast";
    const std::string checked = AddChecks(script);
    const size_t last = checked.find("last");
    ASSERT_NE(last, std::string::npos) << "seed " << seed;
    ASSERT_EQ(std::ranges::count(checked.substr(0, last), '\n'), std::ranges::count(script, '\n'))
        << "seed " << seed;
  }
}

TEST(SingleQuoted, IsReadBackByAShellByteForByte) {
  const std::string_view awkward = "'\"\\$`!*~#; \n\ta\xff";
  std::string script = "printf '%s|'";
  std::string expected;
  for (unsigned seed = 0; seed < 300; ++seed) {
    std::mt19937 random(seed);
    std::string word;
    for (auto count = random() % 8; count > 0; --count) word += awkward[random() % awkward.size()];
    absl::StrAppend(&script, " ", SingleQuoted(word));
    absl::StrAppend(&expected, word, "|");
  }
  const MemoryFile out = MemoryFile::Create().value();
  ASSERT_EQ(AwaitChild(Spawn({"/bin/sh", "-c", script}, {{out.descriptor(), STDOUT_FILENO}})), 0);
  EXPECT_EQ(out.Read().value(), expected);
}

}  // namespace
}  // namespace cairn::worker
