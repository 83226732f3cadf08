# All that needs neither a server nor a worker, so that unit tests can link it.
cairn_library(cairn_console
  FOLDERS console
  DEPS cairn_client cairn_base nlohmann_json::nlohmann_json spdlog::spdlog)

cairn_program(cairn
  FOLDERS . session slurm verbs
  DEPS
    cairn_agent cairn_server cairn_web cairn_console cairn_describe cairn_experiment cairn_slurm
    CLI11::CLI11 spdlog::spdlog)
file(GLOB printed CONFIGURE_DEPENDS shells/completion.* starters/*.*)
cairn_embed(cairn EmbeddedFile ${printed})
# CLI11 runs once, and is slow to optimise. At -O0, though, the linker would keep this file's slow
# copies of std::string's methods for the whole program.
set_source_files_properties(main.cc PROPERTIES
  COMPILE_OPTIONS -O1
  COMPILE_DEFINITIONS CAIRN_VERSION="${PROJECT_VERSION}")
