cairn_library(cairn_recognition
  SOURCES ctm.cc language_models.cc recognizer.cc results.cc stored_scores.cc word_knowledge.cc
  DEPS cairn_data cairn_job cairn_search)
