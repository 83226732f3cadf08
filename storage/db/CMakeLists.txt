cairn_library(cairn_db FOLDERS . DEPS cairn_files cairn_spec SQLite3::SQLite3)
