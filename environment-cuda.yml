# environment.yml with LibTorch for GPUs, nvcc and NCCL:
#   export CAIRN_ENVIRONMENT=$PWD/environment-cuda.yml; ./dev build
# On a machine without a GPU, such as a login node, also set CONDA_OVERRIDE_CUDA=13.0.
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
  - patchelf # makes the archive relocatable
  - shellcheck
  # Libraries
  - libtorch=2.13.0=cuda*_mkl*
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
  - onnx=1.22
  - onnxruntime-cpp=*=*cpu
  - pybind11
  - cpp-httplib
  - prometheus-cpp
  - plutovg
  - font-ttf-dejavu-sans-mono # the lettering of PNG plots
  # Tests
  - gtest
  - gmock
  - python=3.11
  - pytorch=2.13.0
  - numpy
  - onnxruntime=*=*cpu
  - grpcio
  - protobuf
  - pytest
  - pip
  - python-build
  - setuptools
  - pyyaml
  - ruff
  - mypy
  - types-protobuf
  # The demo's speech synthesiser
  - flite
  # CUDA
  - cuda-version=13
  - cuda-nvcc
  - cuda-cudart-dev
  - libcublas-dev
  - libcusolver-dev
  - libcusparse-dev
  - nccl
