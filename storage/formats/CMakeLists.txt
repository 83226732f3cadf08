find_package(ZLIB REQUIRED)
find_package(EXPAT REQUIRED)
find_package(PkgConfig REQUIRED)
pkg_check_modules(LIBZIP REQUIRED IMPORTED_TARGET GLOBAL libzip)
find_library(HDF5_LIBRARY hdf5 REQUIRED)

# The server and the worker link this target, so it has only the formats that need no heavy library.
cairn_library(cairn_manifest
  FOLDERS corpora epochs text utterances
  DEPS cairn_files EXPAT::EXPAT nlohmann_json::nlohmann_json ZLIB::ZLIB)

cairn_library(cairn_formats
  FOLDERS binary checkpoints
  SOURCES datasets/feature_folder.cc datasets/ogg_zip.cc
  DEPS cairn_manifest absl::crc32c absl::str_format PkgConfig::LIBZIP ZLIB::ZLIB)
# The wheel's exporter needs only these two. In a batch they would bring the others' libraries along.
set_source_files_properties(binary/zip.cc checkpoints/tensor.cc PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON)

# It is a target of its own so that only the programs that use HDF5 load it.
cairn_library(cairn_hdf
  SOURCES datasets/hdf.cc
  DEPS cairn_files ${HDF5_LIBRARY})
