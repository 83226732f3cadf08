# The compiler and the C++ libraries that cairn is built with. `./dev` creates this environment and
# adds requirements.txt to it.
name: cairn
channels:
  - conda-forge
dependencies:
  # Toolchain
  - gxx=15.3.0
  - sysroot_linux-64=2.34 # the oldest C library that the programs run on
  - cmake=4.4.4
  - ninja=1.13.2
  - ccache=4.14
  - pkg-config=0.29.2
  - clang-tools=22.1.0
  - clang=22.1.5 # clang-tidy needs its headers
  - buf=1.66.0
  - patchelf=0.19.2 # makes the archive relocatable
  - shellcheck=0.11.0
  - python=3.11.17
  - pip=26.2.1
  # Libraries
  - libgrpc=1.83.1
  - libprotobuf=7.35.1
  - libabseil=20260526.0
  - re2=2025.11.05
  - libsqlite=3.54.1
  - openssl=3.6.5
  - spdlog=1.17.0
  - cli11=2.7.2
  - yaml-cpp=0.8.0
  - nlohmann_json=3.12.0
  - libhwy=1.4.0
  - openblas=0.3.34
  - libsndfile=1.2.2
  - soxr=0.1.3
  - libsentencepiece=0.2.1
  - hdf5=2.2.0=nompi*
  - highfive=3.3.0
  - libzip=1.12.1
  - zlib=1.3.2
  - expat=2.8.5
  - libutf8proc=2.11.3
  - libonnx=1.22.0
  - onnxruntime-cpp=1.24.2=*cpu
  - cpp-httplib=0.43.2
  - prometheus-cpp=1.3.0
  - plutovg=1.3.2
  - font-ttf-dejavu-sans-mono=2.37 # the lettering of PNG plots
  # Tests
  - gtest=1.17.0
  - gmock=1.17.0
  # The demo's speech synthesiser
  - flite=2.3.0
