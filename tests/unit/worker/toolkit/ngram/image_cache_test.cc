#include "worker/toolkit/ngram/image_cache.h"

#include <sys/resource.h>
#include <sys/stat.h>

#include <csignal>
#include <future>
#include <thread>

#include "absl/strings/str_replace.h"
#include "storage/files/content.h"
#include "storage/files/digest.h"
#include "tests/unit/worker/toolkit/ngram/arpa_files.h"

namespace cairn::ngram {
namespace {

using testing::HasSubstr;

class CacheTest : public ArpaFiles {
 protected:
  float ScoreFrom(const fs::path& arpa) const {
    return ScoreOf(Model(FindOrBuildImage(arpa, cache_).value()), {"a", "b"});
  }

  // What opening the file prints.
  std::string Open(const fs::path& arpa, float expected = kSmallScore) const {
    testing::internal::CaptureStdout();
    const float score = ScoreFrom(arpa);
    std::string printed = testing::internal::GetCapturedStdout();
    EXPECT_EQ(score, expected);
    return printed;
  }

  const fs::path cache_ = folder_ / "cache";
  const fs::path arpa_ = Write(kSmallArpa);
  const fs::path own_ = cache_ / DigestOf(kSmallArpa);
};

TEST_F(CacheTest, OneContentIsBuiltOnceAndStaysPrivate) {
  testing::internal::CaptureStdout();
  std::vector<std::future<float>> scores(6);
  for (auto& score : scores)
    score = std::async(std::launch::async, [&] { return ScoreFrom(arpa_); });
  for (auto& score : scores) EXPECT_EQ(score.get(), kSmallScore);
  const std::string printed = testing::internal::GetCapturedStdout();
  EXPECT_THAT(printed, HasSubstr("building"));
  EXPECT_EQ(printed.find("building"), printed.rfind("building"));
  EXPECT_EQ(Open(Write(kSmallArpa, "copy")), "");
  EXPECT_EQ(fs::status(cache_).permissions(), fs::perms::owner_all);
}

TEST_F(CacheTest, AnEditIsSeenThoughItKeepsTheSizeAndTheTime) {
  // Only then is a file's stamp trusted.
  while (Listing::Of(arpa_)->InputStamp().empty()) std::this_thread::yield();
  Open(arpa_);
  EXPECT_TRUE(fs::exists(own_ / Listing::Of(arpa_)->InputStamp()));
  const auto time = fs::last_write_time(arpa_);
  Write(absl::StrReplaceAll(kSmallArpa, {{"-0.0625", "-1.0625"}}));
  fs::last_write_time(arpa_, time);
  EXPECT_THAT(Open(arpa_, kSmallScore - 1), HasSubstr("building"));
}

TEST_F(CacheTest, DamageAndAKilledBuildersFileAreClearedAway) {
  Open(arpa_);
  const fs::path image = own_ / "image-1";
  const std::string bytes = ReadFile(image).value();
  std::string flipped = bytes;
  flipped[bytes.size() - 20] ^= 1;
  for (const std::string& damaged : {flipped, bytes.substr(0, 100), std::string()}) {
    ASSERT_TRUE(WriteFileAtomically(image, damaged).ok());
    ASSERT_TRUE(WriteFile(own_ / ".partial-0", "").ok());
    EXPECT_THAT(Open(arpa_), HasSubstr("building"));
    EXPECT_EQ(ReadFile(image).value(), bytes);
    EXPECT_FALSE(fs::exists(own_ / ".partial-0"));
  }
}

TEST_F(CacheTest, WithoutRoomTheModelStaysInMemory) {
  rlimit before{};
  getrlimit(RLIMIT_FSIZE, &before);
  const rlimit small = {100, before.rlim_max};
  const auto handler = std::signal(SIGXFSZ, SIG_IGN);
  setrlimit(RLIMIT_FSIZE, &small);
  const float score = ScoreFrom(arpa_);
  setrlimit(RLIMIT_FSIZE, &before);
  std::signal(SIGXFSZ, handler);
  EXPECT_EQ(score, kSmallScore);
  EXPECT_TRUE(fs::is_empty(own_));

  fs::remove_all(cache_);
  Write("no folder", "cache");
  EXPECT_THAT(Open(arpa_), HasSubstr("warning: this job keeps the compact form to itself"));
}

TEST_F(CacheTest, WhatIsUnusedForAWeekMakesWayForANewModel) {
  const std::string used = std::string(kSmallArpa) + "\n";
  Open(arpa_);
  Open(Write(used, "used"));
  for (const fs::path& folder : {own_, cache_ / DigestOf(used)})
    fs::last_write_time(folder, fs::last_write_time(folder) - std::chrono::days(8));
  Open(folder_ / "used");
  Open(Write(used + "\n", "new"));
  EXPECT_FALSE(fs::exists(own_));
  EXPECT_EQ(Open(folder_ / "used"), "");
}

}  // namespace
}  // namespace cairn::ngram
