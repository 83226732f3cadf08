# Programs that only check cairn. They are apart from environment.yml, so that users who build and
# install do not download them.
name: cairn-tools
channels:
  - conda-forge
dependencies:
  - biome=2.4 # lints and formats the dashboard
  - openmpi=5 # launches RETURNN's ranks as for Horovod
  - fish # these two try the shell completion
  - zsh
