cairn_library(cairn_slurm FOLDERS . DEPS cairn_site cairn_spec spdlog::spdlog)
# It runs every few seconds, and its time goes to Slurm's commands.
target_compile_options(cairn_slurm PRIVATE -O0)
