# Without Abseil or anything else that would make it slow to start or large to keep.
cairn_library(cairn_supervision
  SOURCES kernel_files.cc leftovers.cc memory_gauge.cc memory_group.cc process_tree.cc protocol.cc
          ration.cc tripwires.cc memory_kills.cc)
cairn_program(cairn-supervisor SOURCES main.cc DEPS cairn_supervision)
