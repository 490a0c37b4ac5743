# Every rank runs rankenv-exec, and glibc's start is a third of its time. musl's is next to none.
option(RANKENV_WITH_MUSL "Link rankenv-exec with musl where musl-gcc is found" ON)
if(NOT RANKENV_WITH_MUSL OR RANKENV_SANITIZE OR NOT CMAKE_C_COMPILER_ID STREQUAL GNU)
  return()
endif()
find_file(MUSL_SPECS musl-gcc.specs
          PATHS /usr/lib/${CMAKE_SYSTEM_PROCESSOR}-linux-musl /usr/${CMAKE_SYSTEM_PROCESSOR}-linux-musl/lib64
                /usr/lib/musl/lib /usr/local/musl/lib)
find_library(PROTOBUF_C_ARCHIVE libprotobuf-c.a HINTS ${PROTOBUF_C_LIBRARY_DIRS})
find_path(PROTOBUF_C_HEADERS protobuf-c/protobuf-c.h HINTS ${PROTOBUF_C_INCLUDE_DIRS})
if(NOT MUSL_SPECS OR NOT PROTOBUF_C_ARCHIVE OR NOT PROTOBUF_C_HEADERS)
  return()
endif()

# By a link, since glibc's headers lie beside them.
set(MUSL_INCLUDE_DIR ${PROJECT_BINARY_DIR}/musl-include)
file(MAKE_DIRECTORY ${MUSL_INCLUDE_DIR})
file(CREATE_LINK ${PROTOBUF_C_HEADERS}/protobuf-c ${MUSL_INCLUDE_DIR}/protobuf-c SYMBOLIC)

# protobuf-c was built for glibc, but takes only malloc and string functions from it.
include(CheckCSourceRuns)
include(CMakePushCheckState)
cmake_push_check_state(RESET)
set(CMAKE_REQUIRED_FLAGS -specs=${MUSL_SPECS})
set(CMAKE_REQUIRED_INCLUDES ${MUSL_INCLUDE_DIR})
set(CMAKE_REQUIRED_LIBRARIES ${PROTOBUF_C_ARCHIVE} -static)
check_c_source_runs("#include <protobuf-c/protobuf-c.h>
  int main(void) { return protobuf_c_version_number() != PROTOBUF_C_VERSION_NUMBER; }" MUSL_WORKS)
cmake_pop_check_state()

# rankenv_link_with_musl(TARGET LIBRARY...): builds those libraries of ours once more, for it.
function(rankenv_link_with_musl target)
  foreach(library ${ARGN})
    get_target_property(own ${library} SOURCES)
    get_target_property(folder ${library} SOURCE_DIR)
    list(TRANSFORM own PREPEND ${folder}/ REGEX "^[^/]")
    list(APPEND sources ${own})
  endforeach()
  # These need other libraries, or serve only the native launch.
  list(FILTER sources EXCLUDE REGEX "/proto/(map/json\\.c|launch/[^/]*)$")
  add_library(${target}-musl STATIC ${sources})
  add_dependencies(${target}-musl ${ARGN})
  target_include_directories(${target}-musl SYSTEM PUBLIC ${MUSL_INCLUDE_DIR} ${PROJECT_BINARY_DIR}/generated)
  target_compile_options(${target}-musl PUBLIC -specs=${MUSL_SPECS})
  target_link_options(${target} PRIVATE -specs=${MUSL_SPECS})
  target_link_libraries(${target} ${target}-musl ${PROTOBUF_C_ARCHIVE})
  set_target_properties(${target} ${target}-musl PROPERTIES EXPORT_COMPILE_COMMANDS OFF)
endfunction()
