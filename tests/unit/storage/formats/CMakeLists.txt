cairn_test(formats_test
  SOURCES corpora_test.cc manifest_test.cc returnn_files_test.cc text_file_test.cc
  DEPS cairn_formats cairn_hdf ZLIB::ZLIB)
