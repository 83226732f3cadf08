#include <gmock/gmock.h>

#include "storage/files/content.h"
#include "storage/files/digest.h"
#include "storage/files/mounts.h"
#include "storage/files/random_hex.h"

namespace cairn {
namespace {

using namespace std::string_literals;

class Files : public testing::Test {
 protected:
  ~Files() override { RemoveAll(root_).IgnoreError(); }

  fs::path Write(const fs::path& name, std::string_view bytes) {
    const fs::path path = root_ / name;
    EXPECT_TRUE(MakeFolders(path.parent_path()).ok() && WriteFile(path, bytes).ok());
    return path;
  }
  std::string Content(const fs::path& name) { return *Listing::Of(root_ / name)->Digest(); }

  const fs::path root_ = fs::path(testing::TempDir()) / RandomHex(8);
};

// Ids rest on these two, so they must never change.
TEST_F(Files, AFileCountsAsSha256sumDoes) {
  Write("file", "abc");
  EXPECT_EQ(Content("file"), "ba7816bf8f01cfea414140de5dae2223b00361a396177a9cb410ff61f20015ad");
}

TEST_F(Files, AFolderCountsByItsSortedNamesAndTheirContent) {
  Write("folder/z", "1");
  Write("folder/sub/a", "2");
  EXPECT_EQ(Content("folder"), DigestOf("folder\0sub/\0\0sub/a\0"s + DigestOf("2") + "\0z\0"s +
                                        DigestOf("1") + "\0"s));
}

TEST_F(Files, WhereAFolderIsDoesNotCountButItsNamesDo) {
  Write("one/a", "1");
  Write("two/a", "1");
  Write("two/.cairn/token", "noise");
  Write("two/__pycache__/a.pyc", "noise");
  Write("renamed/b", "1");
  fs::create_directory(root_ / "linked");
  fs::create_symlink("../one/a", root_ / "linked/a");
  EXPECT_EQ(Content("one"), Content("two"));
  EXPECT_EQ(Content("one"), Content("linked"));
  EXPECT_NE(Content("one"), Content("renamed"));
}

TEST_F(Files, LinksInACircleOrToNowhereCountAsLinks) {
  Write("folder/a", "1");
  const std::string plain = Content("folder");
  fs::create_directory_symlink(".", root_ / "folder/self");
  fs::create_symlink("nowhere", root_ / "folder/broken");
  EXPECT_NE(Content("folder"), plain);
  EXPECT_TRUE(absl::IsNotFound(Listing::Of(root_ / "folder/broken").status()));
}

TEST_F(Files, ACopyOfCodeCountsAsTheCode) {
  const fs::path lone = Write("src/main.py", "1");
  Write("src/lib/a.py", "2");
  Write("src/lib/__pycache__/a.pyc", "noise");
  Write("copy/main.py", "1");
  Write("copy/lib/a.py", "2");
  EXPECT_EQ(*Listing::OfCode({lone, root_ / "src/lib/"})->Digest(), Content("copy"));
  EXPECT_FALSE(Listing::OfCode({lone, root_ / "copy/main.py"}).ok());
}

TEST_F(Files, SealingLeavesTheUsersOwnFilesWritable) {
  const fs::path linked = Write("users/linked", "1");
  const fs::path pointed_at = Write("users/pointed_at", "2");
  const fs::path ours = Write("out/ours", "3");
  fs::create_hard_link(linked, root_ / "out/hard");
  fs::create_symlink(pointed_at, root_ / "out/soft");
  ASSERT_TRUE(Listing::Of(root_ / "out")->Seal().ok());
  const auto writable = [](const fs::path& path) {
    return (fs::status(path).permissions() & fs::perms::owner_write) != fs::perms::none;
  };
  EXPECT_TRUE(writable(linked) && writable(pointed_at));
  EXPECT_FALSE(writable(ours));
}

TEST_F(Files, AnAtomicFileAppearsWholeOrNotAtAll) {
  const fs::path path = Write("file", "old");
  fs::create_hard_link(path, root_ / "earlier");
  ASSERT_TRUE(AtomicFile::Create(path)->Append("abandoned").ok());
  EXPECT_EQ(*ReadFile(path), "old");
  EXPECT_EQ(std::distance(fs::directory_iterator(root_), {}), 2);
  ASSERT_TRUE(WriteFileAtomically(path, "new").ok());
  EXPECT_EQ(*ReadFile(path), "new");
  EXPECT_EQ(*ReadFile(root_ / "earlier"), "old");
}

TEST(Mounts, OnlyThoseThatShowChangesLateAreRefused) {
  constexpr std::string_view kTable =
      "/dev/sda1 / ext4 rw 0 0\n"
      "nas:/a /nfs nfs rw,nolock,local_lock=all 0 0\n"
      "me@nas:/b /nfs/my\\040old fuse.sshfs rw 0 0\n"
      "bucket /bucket fuse.s3fs rw 0 0\n"
      "tmpfs /bucket/tmp tmpfs rw 0 0\n";
  for (const char* safe : {"/home/x", "/nfs/x", "/nfs/my older", "/bucket/tmp/x"}) {
    EXPECT_TRUE(CheckChangesShowAtOnce(safe, kTable).ok()) << safe;
  }
  for (const char* late : {"/nfs/my old/x", "/bucket"}) {
    EXPECT_THAT(CheckChangesShowAtOnce(late, kTable).message(), testing::HasSubstr("changes late"));
  }
}

}  // namespace
}  // namespace cairn
