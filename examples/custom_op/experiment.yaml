# Compiles a described op and a built-in one. `cairn path swish.op` then prints a library's path.
name: custom_op
inputs:
  swish_description: {path: swish.yaml}
jobs:
  swish:
    kind: compile_native_op
    with: {description: $swish_description}
  lstm:
    kind: compile_native_op
    with: {native_op: NativeLstm2}
