// The notes with which a reply tells the user what they might not expect.
#pragma once

#include <google/protobuf/repeated_ptr_field.h>

#include <string>

#include "absl/strings/str_cat.h"

namespace cairn::server {

// A sweep can cause the same note a thousand times, so only the first few are kept. The destructor
// adds a note that counts the others.
class Notes {
 public:
  explicit Notes(google::protobuf::RepeatedPtrField<std::string>& list) : list_(list) {}
  ~Notes() {
    if (left_out_ > 0) list_.Add(absl::StrCat("and ", left_out_, " more notes like these"));
  }

  template <typename... Parts>
  void Add(const Parts&... parts) {
    if (static_cast<size_t>(list_.size()) < kMostNotes) {
      list_.Add(absl::StrCat(parts...));
    } else {
      ++left_out_;
    }
  }

 private:
  static constexpr size_t kMostNotes = 10;

  google::protobuf::RepeatedPtrField<std::string>& list_;
  size_t left_out_ = 0;
};

}  // namespace cairn::server
