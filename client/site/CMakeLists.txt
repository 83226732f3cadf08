cairn_library(cairn_site FOLDERS .
  DEPS cairn_experiment cairn_workspace cairn_notify_settings)
