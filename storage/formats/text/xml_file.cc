#include "storage/formats/text/xml_file.h"

#include <expat.h>

#include <algorithm>
#include <memory>

#include "absl/strings/ascii.h"
#include "base/status.h"
#include "storage/formats/text/unpacked_blocks.h"

namespace cairn::formats {
namespace {

class XmlReader {
 public:
  XmlReader(const fs::path& path, XmlVisitor& visitor) : path_(path), visitor_(visitor) {
    XML_SetUserData(parser(), this);
    XML_SetElementHandler(parser(), OnOpen, OnClose);
    XML_SetCharacterDataHandler(parser(), OnText);
    XML_SetEntityDeclHandler(parser(), OnEntity);
    XML_SetSkippedEntityHandler(parser(), OnUnknownEntity);
  }

  absl::Status Add(std::string_view bytes, bool is_last) {
    if (XML_Parse(parser(), bytes.data(), static_cast<int>(bytes.size()), is_last) == XML_STATUS_OK)
      return absl::OkStatus();
    const XML_Error error = XML_GetErrorCode(parser());
    Check(Invalid("this is not well-formed XML: ", XML_ErrorString(error), Remedy(error)));
    return fault_;
  }

 private:
  XML_Parser parser() const { return parser_.get(); }
  int64_t line() const { return static_cast<int64_t>(XML_GetCurrentLineNumber(parser())); }

  static const char* Remedy(XML_Error error) {
    switch (error) {
      case XML_ERROR_INVALID_TOKEN:
      case XML_ERROR_UNDEFINED_ENTITY:
        return "; write & as &amp; and < as &lt;, and check the encoding that the first line names";
      case XML_ERROR_UNKNOWN_ENCODING:
      case XML_ERROR_INCORRECT_ENCODING:
        return "; save the file as UTF-8, and name that encoding in its first line";
      case XML_ERROR_NO_ELEMENTS:
      case XML_ERROR_UNCLOSED_TOKEN:
        return "; the file may be cut short";
      default:
        return "";
    }
  }

  // Keeps the first error, and stops there.
  void Check(const absl::Status& status) {
    if (status.ok() || !fault_.ok()) return;
    fault_ = WithContext(status, absl::StrCat(path_.native(), ":", line()));
    XML_StopParser(parser(), /*resumable=*/XML_FALSE);
  }

  static void OnOpen(void* data, const char* name, const char** attributes) {
    auto& self = *static_cast<XmlReader*>(data);
    if (self.fault_.ok()) self.Check(self.visitor_.Open({name, self.line(), attributes}));
  }

  static void OnClose(void* data, const char* name) {
    auto& self = *static_cast<XmlReader*>(data);
    if (self.fault_.ok()) self.Check(self.visitor_.Close(name));
  }

  static void OnText(void* data, const char* text, int size) {
    auto& self = *static_cast<XmlReader*>(data);
    if (self.fault_.ok()) self.visitor_.Text({text, static_cast<size_t>(size)});
  }

  // Expat itself limits how far entities may multiply a file. Refusing those that hold others
  // stops the worst of them at their declaration.
  static void OnEntity(void* data, const char* name, int, const char* value, int size, const char*,
                       const char*, const char*, const char*) {
    auto& self = *static_cast<XmlReader*>(data);
    if (value == nullptr) {
      self.Check(Invalid("the entity '", name,
                         "' lies outside the file, where cairn does not read; write its text out"));
    } else if (std::count(value, value + size, '&') > 0) {
      self.Check(Invalid("the entity '", name, "' is made of other entities; write its text out"));
    }
  }

  static void OnUnknownEntity(void* data, const char* name, int) {
    static_cast<XmlReader*>(data)->Check(
        Invalid("the entity '", name, "' is not declared in the file; write its text out"));
  }

  const fs::path& path_;
  XmlVisitor& visitor_;
  std::unique_ptr<XML_ParserStruct, void (*)(XML_Parser)> parser_{XML_ParserCreate(nullptr),
                                                                  XML_ParserFree};
  absl::Status fault_;
};

}  // namespace

std::optional<std::string_view> XmlTag::Find(std::string_view attribute) const {
  for (const char** pair = attributes; *pair != nullptr; pair += 2) {
    if (attribute == pair[0]) return pair[1];
  }
  return std::nullopt;
}

absl::Status ReadXmlFile(const fs::path& path, XmlVisitor& visitor) {
  XmlReader reader(path, visitor);
  CAIRN_RETURN_IF_ERROR(ForEachUnpackedBlock(path, kMaxUnpackedBytes, [&](std::string_view block) {
    return reader.Add(block, /*is_last=*/false);
  }));
  return reader.Add("", /*is_last=*/true);
}

bool IsXmlFile(const fs::path& path, std::string_view root) {
  std::string start;
  ForEachUnpackedBlock(path, kMaxUnpackedBytes, [&](std::string_view block) {
    start = block.substr(0, 1024);
    return start.empty() ? absl::OkStatus() : absl::CancelledError();
  }).IgnoreError();
  // This drops blanks, a byte order mark and the zeros of UTF-16.
  std::erase_if(start, [](char c) { return !absl::ascii_isgraph(c); });
  return start.starts_with("<?xml") || start.starts_with("<!--") ||
         start.starts_with("<!DOCTYPE") || start.starts_with(absl::StrCat("<", root));
}

}  // namespace cairn::formats
