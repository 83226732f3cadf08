// Files for the tests of readers.
#pragma once

#include <gtest/gtest.h>
#include <unistd.h>

#include "absl/strings/str_cat.h"
#include "storage/files/file.h"

namespace cairn {

class TextFiles : public testing::Test {
 protected:
  void SetUp() override { ASSERT_TRUE(MakeFolders(folder_).ok()); }
  void TearDown() override { RemoveAll(folder_).IgnoreError(); }

  fs::path Written(std::string_view text, const char* name = "lexicon") {
    EXPECT_TRUE(WriteFile(folder_ / name, text).ok());
    return folder_ / name;
  }

 private:
  const fs::path folder_ = fs::path(testing::TempDir()) / absl::StrCat("labels-", getpid());
};

}  // namespace cairn
