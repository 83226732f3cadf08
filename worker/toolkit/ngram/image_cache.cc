// The cache has a folder for each ARPA file's digest, whose time is that of its last use. It holds
// the image, and an empty file for each stamp (size, times and inode) that had that digest.
#include "worker/toolkit/ngram/image_cache.h"

#include <fcntl.h>
#include <sys/stat.h>

#include <chrono>
#include <vector>

#include "absl/strings/str_format.h"
#include "base/status.h"
#include "storage/files/content.h"
#include "storage/files/digest.h"

namespace cairn::ngram {
namespace {

constexpr auto kKeptUnused = std::chrono::days(7);

fs::path ImageIn(const fs::path& folder) { return folder / absl::StrCat("image-", Image::kFormat); }

std::vector<fs::path> EntriesOf(const fs::path& folder) {
  std::vector<fs::path> entries;
  std::error_code error;
  for (fs::directory_iterator entry(folder, error), end; !error && entry != end;
       entry.increment(error)) {
    entries.push_back(entry->path());
  }
  return entries;
}

// Empty for a file so young that another write could leave it the same.
std::string StampOf(const fs::path& arpa) {
  const absl::StatusOr<Listing> listing = Listing::Of(arpa);
  return listing.ok() ? listing->InputStamp() : "";
}

absl::StatusOr<Image> UseImageIn(const fs::path& folder) {
  utimensat(AT_FDCWD, folder.c_str(), nullptr, 0);
  return Image::Map(ImageIn(folder));
}

absl::StatusOr<Image> FindByStamp(const fs::path& cache, const std::string& stamp) {
  for (const fs::path& folder : EntriesOf(cache)) {
    if (std::error_code ignored; !stamp.empty() && fs::exists(folder / stamp, ignored))
      return UseImageIn(folder);
  }
  return absl::NotFoundError("");
}

// The lock is on one byte, chosen by the ARPA file's size, so that even the digest is computed only
// once and other models do not wait. It only saves work: without it, each builds the same bytes.
absl::StatusOr<Descriptor> LockForBuilding(const fs::path& cache, const fs::path& arpa) {
  if (mkdir(cache.c_str(), 0700) != 0 && errno != EEXIST) return FileError(errno, "create", cache);
  CAIRN_ASSIGN_OR_RETURN(Descriptor file, OpenFile(cache / "lock", O_RDWR | O_CREAT, 0600));
  std::error_code ignored;
  struct flock byte{.l_type = F_WRLCK,
                    .l_whence = SEEK_SET,
                    .l_start = static_cast<off_t>(fs::file_size(arpa, ignored)),
                    .l_len = 1};
  if (fcntl(file.get(), F_OFD_SETLK, &byte) != 0 && (errno == EAGAIN || errno == EACCES)) {
    absl::PrintF("waiting for another job to read %s\n", arpa.native());
    while (fcntl(file.get(), F_OFD_SETLKW, &byte) != 0 && errno == EINTR) {
    }
  }
  return file;
}

absl::Status StoreImage(const Image& image, const fs::path& folder) {
  for (const fs::path& other : EntriesOf(folder.parent_path())) {
    std::error_code error;
    const auto unused = fs::file_time_type::clock::now() - fs::last_write_time(other, error);
    if (!error && unused > kKeptUnused && fs::is_directory(other, error))
      RemoveAll(other).IgnoreError();
  }
  // A killed builder leaves a part of its file.
  for (const fs::path& entry : EntriesOf(folder)) {
    if (entry.filename().native().starts_with('.')) RemoveAll(entry).IgnoreError();
  }
  if (mkdir(folder.c_str(), 0700) != 0 && errno != EEXIST)
    return FileError(errno, "create", folder);
  return image.Save(ImageIn(folder));
}

}  // namespace

absl::StatusOr<Image> FindOrBuildImage(const fs::path& arpa, const fs::path& cache) {
  if (absl::StatusOr<Image> found = FindByStamp(cache, StampOf(arpa)); found.ok()) return found;
  const absl::StatusOr<Descriptor> lock = LockForBuilding(cache, arpa);
  const std::string stamp = StampOf(arpa);
  if (absl::StatusOr<Image> found = FindByStamp(cache, stamp); found.ok()) return found;

  CAIRN_ASSIGN_OR_RETURN(const std::string digest, DigestFile(arpa));
  const fs::path folder = cache / digest;
  const auto has_same_stamp = [&] { return !stamp.empty() && StampOf(arpa) == stamp; };
  absl::StatusOr<Image> image = UseImageIn(folder);
  if (!image.ok()) {
    absl::PrintF("building the compact form of %s, which later jobs will share\n", arpa.native());
    CAIRN_ASSIGN_OR_RETURN(image, Image::Build(arpa));
    if (!has_same_stamp() && DigestFile(arpa).value_or("") != digest)
      return Invalid(arpa.native(), " changed while it was read; run the job again");
    if (const absl::Status stored = StoreImage(*image, folder); !stored.ok()) {
      absl::PrintF("warning: this job keeps the compact form to itself: %s\n", stored.message());
      return image;
    }
    // Both at once would take twice the memory.
    image->memory = nullptr;
    image = UseImageIn(folder);
    if (!image.ok()) return Image::Build(arpa);
  }
  if (has_same_stamp()) WriteFile(folder / stamp, "").IgnoreError();
  return image;
}

}  // namespace cairn::ngram
