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
add_subdirectory(worker/agent/hooks)
add_subdirectory(worker/agent/supervisor)
add_subdirectory(worker/agent)
add_subdirectory(worker/toolkit/job)

# Built-in jobs
add_subdirectory(worker/toolkit/data)
add_subdirectory(worker/toolkit/returnn)
add_subdirectory(worker/toolkit/ngram)
add_subdirectory(worker/toolkit/search)
add_subdirectory(worker/toolkit/recognition)
add_subdirectory(worker/toolkit/scoring)
add_subdirectory(worker/toolkit/tasks)
add_subdirectory(worker/graph)
add_subdirectory(worker/export)
add_subdirectory(worker/toolkit/train)
add_subdirectory(worker/toolkit/launcher)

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
