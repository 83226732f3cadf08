cmake_minimum_required(VERSION 3.28)
project(cairn VERSION 0.1.0 LANGUAGES C CXX)

include(cmake/Toolchain.cmake)
include(cmake/Dependencies.cmake)
include(cmake/Torch.cmake)
include(cmake/Targets.cmake)

# In dependency order: a folder may use only those above it.
add_subdirectory(base)

# Sequence operations
include(cmake/Cuda.cmake)
add_subdirectory(ops)

# Storage
add_subdirectory(storage/files)
add_subdirectory(ops/maker)  # Its cache is made of files.
add_subdirectory(storage/formats)

# What the programs agree on
add_subdirectory(proto)

# Server
add_subdirectory(storage/db)
add_subdirectory(server/core)
add_subdirectory(server/report)
add_subdirectory(server/service)

# Worker
add_subdirectory(worker/hooks)
add_subdirectory(worker/supervisor)
add_subdirectory(worker/agent)
add_subdirectory(worker/job)

# Built-in jobs
add_subdirectory(worker/data)
add_subdirectory(worker/returnn)
add_subdirectory(worker/ngram)
add_subdirectory(worker/search)
add_subdirectory(worker/recognition)
add_subdirectory(worker/scoring)
add_subdirectory(worker/tasks)
add_subdirectory(worker/graph)
add_subdirectory(worker/export)
add_subdirectory(worker/train)
add_subdirectory(worker/launcher)

# Clients
add_subdirectory(client/experiment)
add_subdirectory(client/lib)
add_subdirectory(client/site)
add_subdirectory(deploy/slurm)
add_subdirectory(server/web)  # The dashboard is a client too.
add_subdirectory(client/cli)
add_subdirectory(client/python)
add_subdirectory(deploy/package)

enable_testing()
add_subdirectory(tests)
