find_package(ZLIB REQUIRED)
find_package(EXPAT REQUIRED)
find_package(PkgConfig REQUIRED)
pkg_check_modules(LIBZIP REQUIRED IMPORTED_TARGET GLOBAL libzip)
find_library(HDF5_LIBRARY hdf5 REQUIRED)

# The server links this one, so it needs no heavy library.
cairn_library(cairn_manifest
  SOURCES excerpt.cc excerpt_columns.cc kaldi_folder.cc manifest.cc manifest_rows.cc
          nist.cc text_file.cc wanted_epochs.cc xml_file.cc
          corpora/audio_command.cc corpora/audio_folder.cc corpora/bliss.cc corpora/json_items.cc
          corpora/lhotse.cc corpora/origin.cc corpora/transcripts.cc corpora/utterance_list.cc
  DEPS cairn_files EXPAT::EXPAT nlohmann_json::nlohmann_json ZLIB::ZLIB)

cairn_library(cairn_formats
  SOURCES average.cc feature_folder.cc learning_rates.cc model_dir.cc ogg_zip.cc pickle_reader.cc
          pickle_writer.cc py_literal.cc safetensors.cc tensor.cc tf_bundle.cc torch_checkpoint.cc
          zip.cc
  DEPS cairn_manifest absl::crc32c absl::str_format PkgConfig::LIBZIP ZLIB::ZLIB)

cairn_library(cairn_hdf
  SOURCES hdf.cc
  DEPS cairn_files ${HDF5_LIBRARY})
