find_library(SNDFILE_LIBRARY sndfile REQUIRED)
# These three come with libsndfile.
find_library(MPG123_LIBRARY mpg123 REQUIRED)
find_library(OGG_LIBRARY ogg REQUIRED)
find_library(VORBISFILE_LIBRARY vorbisfile REQUIRED)
find_library(SOXR_LIBRARY soxr REQUIRED)
find_library(SENTENCEPIECE_LIBRARY sentencepiece REQUIRED)
find_package(hwy CONFIG REQUIRED)

# Two targets, so that each program loads only the shared libraries that it uses.
cairn_library(cairn_audio
  SOURCES audio.cc audio_decoders.cc audio_headers.cc audio_streams.cc corpus_index.cc log_mel.cc
          mel_energies.cc
  DEPS cairn_formats Threads::Threads ${SNDFILE_LIBRARY} ${MPG123_LIBRARY} ${OGG_LIBRARY}
       ${VORBISFILE_LIBRARY} ${SOXR_LIBRARY})
target_link_libraries(cairn_audio PRIVATE cairn_highway)
# Highway compiles it once for each instruction set. Fused products would round differently in each.
set_source_files_properties(mel_energies.cc PROPERTIES
  SKIP_UNITY_BUILD_INCLUSION ON COMPILE_OPTIONS -ffp-contract=off)

cairn_library(cairn_lexicon
  SOURCES labels/bliss_lexicon.cc labels/lexicon_lines.cc lexicon.cc
  DEPS cairn_manifest absl::flat_hash_set)

cairn_library(cairn_data
  SOURCES batching.cc dataset.cc front_end.cc label_file.cc label_list.cc loader.cc sentences.cc
          sets/joined.cc sets/mixture.cc
          spec_augment.cc targets.cc vocabulary.cc waveforms.cc
          labels/byte_pairs.cc labels/label_text.cc labels/phonemes.cc labels/given_labels.cc
  DEPS cairn_audio cairn_hdf cairn_lexicon cairn_params absl::flat_hash_map ${SENTENCEPIECE_LIBRARY})

find_library(SENTENCEPIECE_TRAIN_LIBRARY sentencepiece_train REQUIRED)
cairn_library(cairn_subwords
  SOURCES labels/subwords.cc
  DEPS cairn_data cairn_job ${SENTENCEPIECE_TRAIN_LIBRARY} ${SENTENCEPIECE_LIBRARY})
