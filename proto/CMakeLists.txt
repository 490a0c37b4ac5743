set(generated ${PROJECT_BINARY_DIR}/generated)
file(MAKE_DIRECTORY ${generated})
file(GLOB_RECURSE schemas CONFIGURE_DEPENDS RELATIVE ${PROJECT_SOURCE_DIR} *.proto)
foreach(schema ${schemas})
  string(REGEX REPLACE "\\.proto$" ".pb-c" stem ${generated}/${schema})
  add_custom_command(OUTPUT ${stem}.c ${stem}.h
    COMMAND ${PROTOC_C} --c_out=${generated} ${schema}
    WORKING_DIRECTORY ${PROJECT_SOURCE_DIR}
    DEPENDS ${PROJECT_SOURCE_DIR}/${schema})
  list(APPEND schema_sources ${stem}.c)
endforeach()

rankenv_sources(sources util hosts map wire step)
add_library(rankenv_proto STATIC ${sources} ${schema_sources})
target_include_directories(rankenv_proto SYSTEM PUBLIC ${generated} ${PROTOBUF_C_INCLUDE_DIRS})
# By name and not by path, so that a static program gets the archive.
target_link_directories(rankenv_proto PUBLIC ${PROTOBUF_C_LIBRARY_DIRS})
target_link_libraries(rankenv_proto PUBLIC protobuf-c)
