// XML files, gzipped or not, read as a stream. Nothing outside the file is ever read, and entities
// may not multiply its size.
#pragma once

#include <cstdint>
#include <optional>
#include <string_view>

#include "storage/files/file.h"

namespace cairn::formats {

// A start tag. It lasts only as long as the call that it is given to.
struct XmlTag {
  std::string_view name;
  int64_t line;
  const char** attributes;  // Names and values in turn, and then null.

  std::optional<std::string_view> Find(std::string_view attribute) const;
};

// All text is UTF-8, whichever encoding the file declares.
class XmlVisitor {
 public:
  virtual ~XmlVisitor() = default;
  virtual absl::Status Open(const XmlTag& tag) = 0;
  virtual absl::Status Close(std::string_view name) = 0;
  virtual void Text(std::string_view part) = 0;
};

// Errors, also the visitor's, start with the file and the line.
absl::Status ReadXmlFile(const fs::path& path, XmlVisitor& visitor);

// Whether the file starts with a declaration, a comment or the element `root`.
bool IsXmlFile(const fs::path& path, std::string_view root);

}  // namespace cairn::formats
