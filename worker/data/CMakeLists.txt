find_library(SNDFILE_LIBRARY sndfile REQUIRED)
# These two come with libsndfile.
find_library(MPG123_LIBRARY mpg123 REQUIRED)
find_library(OGG_LIBRARY ogg REQUIRED)
find_library(SOXR_LIBRARY soxr REQUIRED)
find_library(SENTENCEPIECE_LIBRARY sentencepiece REQUIRED)

# Two targets, so that each program loads only the shared libraries that it uses.
cairn_library(cairn_audio
  SOURCES audio.cc audio_decoders.cc audio_headers.cc audio_streams.cc log_mel.cc
  DEPS cairn_formats ${SNDFILE_LIBRARY} ${MPG123_LIBRARY} ${OGG_LIBRARY} ${SOXR_LIBRARY})

cairn_library(cairn_data
  SOURCES batching.cc dataset.cc loader.cc spec_augment.cc targets.cc vocabulary.cc
  DEPS cairn_formats cairn_hdf Threads::Threads ${SENTENCEPIECE_LIBRARY})
