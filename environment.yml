# Everything that cairn is built and tested with. `./dev` creates it, keyed by this file's content.
name: cairn
channels:
  - conda-forge
dependencies:
  # Toolchain
  - gxx=15
  - cmake>=3.28
  - ninja
  - ccache
  - pkg-config
  - clang-tools=22
  - clang=22 # clang-tidy needs its headers
  - buf
  # Libraries
  - libtorch=2.13.0=cpu_mkl*
  - libgrpc=1.83
  - libprotobuf=7.35
  - libabseil=20260526
  - libsqlite
  - openssl
  - spdlog
  - cli11
  - yaml-cpp
  - nlohmann_json
  - libhwy=1.4
  - openblas
  - libsndfile
  - soxr
  - libsentencepiece
  - hdf5
  - highfive
  - libzip
  - zlib
  # Tests
  - gtest
  - gmock
  - python=3.11
  - pytorch=2.13.0
  - numpy
  - grpcio
  - protobuf
  - pytest
  - pip
  - ruff
  - mypy
  # The demo's speech synthesiser
  - flite
