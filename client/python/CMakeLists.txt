# Links the package's sources into build/python, beside the libraries that are built for it.

# A module that was moved or deleted would otherwise leave a link to nothing behind.
file(GLOB_RECURSE links ${PROJECT_BINARY_DIR}/python/cairn/*.py)
foreach(link IN LISTS links)
  if(NOT EXISTS ${link})
    file(REMOVE ${link})
  endif()
endforeach()

file(GLOB_RECURSE sources CONFIGURE_DEPENDS RELATIVE ${CMAKE_CURRENT_SOURCE_DIR} cairn/*.py cairn/*.binpb cairn/py.typed)
foreach(source IN LISTS sources)
  cmake_path(GET source PARENT_PATH folder)
  file(MAKE_DIRECTORY ${PROJECT_BINARY_DIR}/python/${folder})
  file(CREATE_LINK ${CMAKE_CURRENT_SOURCE_DIR}/${source} ${PROJECT_BINARY_DIR}/python/${source} SYMBOLIC)
endforeach()
