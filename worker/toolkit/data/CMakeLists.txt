find_library(SNDFILE_LIBRARY sndfile REQUIRED)
# These three come with libsndfile.
find_library(MPG123_LIBRARY mpg123 REQUIRED)
find_library(OGG_LIBRARY ogg REQUIRED)
find_library(VORBISFILE_LIBRARY vorbisfile REQUIRED)
find_library(SOXR_LIBRARY soxr REQUIRED)
find_library(SENTENCEPIECE_LIBRARY sentencepiece REQUIRED)
find_library(SENTENCEPIECE_TRAIN_LIBRARY sentencepiece_train REQUIRED)
find_package(hwy CONFIG REQUIRED)

# There are several targets, so that each program loads only the shared libraries that it uses.
cairn_library(cairn_audio
  FOLDERS audio
  DEPS cairn_formats Threads::Threads ${SNDFILE_LIBRARY} ${MPG123_LIBRARY} ${OGG_LIBRARY}
       ${VORBISFILE_LIBRARY} ${SOXR_LIBRARY})

cairn_library(cairn_lexicon FOLDERS lexicon DEPS cairn_manifest absl::flat_hash_set)

cairn_library(cairn_data
  FOLDERS . features labels sets
  DEPS cairn_audio cairn_hdf cairn_lexicon cairn_params absl::flat_hash_map ${SENTENCEPIECE_LIBRARY})
target_link_libraries(cairn_data PRIVATE cairn_highway)
# Highway compiles this file once for each instruction set. Only some of those can fuse a product
# with a sum, which rounds differently, so fusing is turned off.
set_source_files_properties(features/mel_energies.cc PROPERTIES
  SKIP_UNITY_BUILD_INCLUSION ON COMPILE_OPTIONS -ffp-contract=off)

cairn_library(cairn_subwords
  FOLDERS subwords
  DEPS cairn_data cairn_job ${SENTENCEPIECE_TRAIN_LIBRARY} ${SENTENCEPIECE_LIBRARY})
