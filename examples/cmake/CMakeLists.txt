# A project of its own, built against an installed cairn:
#
#   cmake -S . -B build -DCMAKE_PREFIX_PATH=PREFIX && cmake --build build
cmake_minimum_required(VERSION 3.18)
project(cairn_example CXX)

find_package(cairn 0.1 REQUIRED)

add_executable(run_experiment run_experiment.cc)
target_link_libraries(run_experiment PRIVATE cairn::client)

add_executable(ctc_loss ctc_loss.cc)
target_link_libraries(ctc_loss PRIVATE cairn::ops)
