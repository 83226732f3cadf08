#include <algorithm>
#include <chrono>
#include <deque>
#include <random>

#include "absl/strings/str_cat.h"
#include "tests/unit/worker/agent/attempt_fixture.h"
#include "worker/agent/staging/copies.h"
#include "worker/agent/staging/scratch.h"

namespace cairn::worker {
namespace {

// A scratch folder with room for three small files.
class Staging : public AttemptFixture {
 protected:
  Staging() { fs::create_directories(scratch_); }

  CopyHolder NewHolder(bool is_stopped = false) {
    constexpr int64_t kThreeBlocks = 3 * 4096;
    const auto pause = [is_stopped](std::chrono::milliseconds) { return !is_stopped; };
    return CopyHolder::Open(scratch_, kThreeBlocks, pause).value();
  }

  // Stages an original that has this content.
  absl::StatusOr<StagedCopy> Hold(CopyHolder& holder, const std::string& content) {
    const fs::path original = root_ / DigestOf(content);
    if (!fs::exists(original)) AppendTo(original, content);
    return holder.Hold(DigestOf(content), DigestOf(content), Listing::Of(original).value());
  }

  const fs::path scratch_ = root_ / "scratch";
};

TEST_F(Staging, ACopyIsMadeOnceAndThenShared) {
  CopyHolder first = NewHolder();
  CopyHolder second = NewHolder();
  EXPECT_TRUE(Hold(first, "data").value().is_new);
  const StagedCopy copy = Hold(second, "data").value();
  EXPECT_FALSE(copy.is_new);
  EXPECT_EQ(ReadFile(copy.folder / "0").value(), "data");
  EXPECT_THAT(KeysOfCopies(scratch_), testing::ElementsAre(DigestOf("data")));
}

TEST_F(Staging, AWrongOriginalOrAStopLeavesNothingBehind) {
  CopyHolder holder = NewHolder();
  AppendTo(root_ / DigestOf("meant"), "other");
  EXPECT_TRUE(absl::IsDataLoss(Hold(holder, "meant").status()));
  CopyHolder stopped = NewHolder(/*is_stopped=*/true);
  EXPECT_TRUE(absl::IsCancelled(Hold(stopped, "data").status()));
  EXPECT_THAT(Hold(holder, std::string(20'000, 'x')).status().message(),
              testing::HasSubstr("--scratch-limit"));
  for (const fs::directory_entry& entry : fs::directory_iterator(scratch_)) {
    EXPECT_EQ(entry.path().filename().native(), "lock");
  }
}

TEST_F(Staging, AnAlteredCopyIsMadeAnew) {
  CopyHolder first = NewHolder();
  const fs::path file = Hold(first, "data").value().folder / "0";
  fs::permissions(file, fs::perms::owner_all);
  AppendTo(file, " and more");
  CopyHolder second = NewHolder();
  const StagedCopy copy = Hold(second, "data").value();
  EXPECT_TRUE(copy.is_new);
  EXPECT_FALSE(copy.WasAltered());
  EXPECT_EQ(ReadFile(copy.folder / "0").value(), "data");
}

TEST_F(Staging, HeldCopiesStayAndTheLimitIsKept) {
  struct Reader {
    CopyHolder holder;
    std::string content;
    fs::path file;
  };
  for (unsigned seed = 0; seed < 10; ++seed) {
    SCOPED_TRACE(testing::Message() << "seed " << seed);
    std::mt19937 random(seed);
    std::deque<Reader> readers;
    for (int step = 0; step < 30; ++step) {
      while (!readers.empty() && random() % 2 == 0) readers.pop_front();
      const std::string content = absl::StrCat("content ", random() % 6);
      std::set<std::string> needed = {content};
      for (const Reader& reader : readers) needed.insert(reader.content);
      CopyHolder holder = NewHolder();
      const absl::StatusOr<StagedCopy> copy = Hold(holder, content);
      ASSERT_EQ(copy.ok(), needed.size() <= 3) << copy.status();
      if (copy.ok()) readers.push_back({std::move(holder), content, copy->folder / "0"});
      ASSERT_LE(KeysOfCopies(scratch_).size(), 3U);
      for (const Reader& reader : readers) {
        ASSERT_EQ(ReadFile(reader.file).value_or(""), reader.content);
      }
    }
  }
}

TEST_F(Staging, TheScratchFolderIsPrivateAndMayNameVariables) {
  Options options;
  options.scratch.path = root_ / "${CAIRN_TEST_NODE}-x";
  EXPECT_THAT(Scratch(options).Open().status().message(),
              testing::HasSubstr("$CAIRN_TEST_NODE, which is not set"));
  SetVariable("CAIRN_TEST_NODE", "n1");
  const fs::path folder = Scratch(options).Open().value();
  EXPECT_EQ(folder.parent_path(), root_ / "n1-x");
  EXPECT_EQ(fs::status(folder).permissions(), fs::perms::owner_all);
}

}  // namespace
}  // namespace cairn::worker
