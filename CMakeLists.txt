cmake_minimum_required(VERSION 3.20)
project(rankenv VERSION 0.1.0 DESCRIPTION "env(1) for parallel jobs" LANGUAGES C)

include(cmake/Compiler.cmake)
include(cmake/Dependencies.cmake)
include(cmake/Bundle.cmake)
include(cmake/Layout.cmake)

add_subdirectory(proto)
add_subdirectory(daemon)
add_subdirectory(client)
add_subdirectory(docs/man)

option(BUILD_TESTING "Build the tests" ON)
if(BUILD_TESTING)
  enable_testing()
  add_subdirectory(tests)
endif()

include(cmake/Package.cmake)
