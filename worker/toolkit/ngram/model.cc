#include "worker/toolkit/ngram/model.h"

#include "base/environment.h"
#include "base/status.h"
#include "worker/toolkit/ngram/image_cache.h"

namespace cairn::ngram {

bool IsArpa(const fs::path& lm) {
  if (std::error_code ignored; fs::is_directory(lm, ignored)) return false;
  return ReadRange(lm, 0, 4).value_or("") != "PK\x03\x04";
}

absl::StatusOr<std::shared_ptr<const Model>> Model::Open(const fs::path& arpa) {
  // A smaller file is read in a moment.
  constexpr uintmax_t kSharedFromBytes = 1 << 20;
  const fs::path store = EnvironmentVariable("CAIRN_STORE");
  std::error_code error;
  const bool is_shared = !store.empty() && fs::file_size(arpa, error) >= kSharedFromBytes && !error;
  CAIRN_ASSIGN_OR_RETURN(Image image, is_shared ? FindOrBuildImage(arpa, store / "language-models")
                                                : Image::Build(arpa));
  return std::make_shared<const Model>(std::move(image));
}

}  // namespace cairn::ngram
