cairn_library(cairn_base
  SOURCES display.cc shell_word.cc text.cc units.cc
  DEPS absl::status absl::statusor absl::strings absl::str_format)
