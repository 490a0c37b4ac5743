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

rankenv_sources(sources util hosts map wire record step place)
add_library(rankenv_proto STATIC ${sources} ${schema_sources})
target_include_directories(rankenv_proto SYSTEM PUBLIC ${generated} ${PROTOBUF_C_INCLUDE_DIRS})
# By name and not by path, so that a static program gets the archive.
target_link_directories(rankenv_proto PUBLIC ${PROTOBUF_C_LIBRARY_DIRS})
target_link_libraries(rankenv_proto PUBLIC protobuf-c ${CMAKE_DL_LIBS})
target_include_directories(rankenv_proto SYSTEM PRIVATE ${OPENSSL_INCLUDE_DIRS})

# Apart from the rest, since static programs can't link hwloc.
rankenv_sources(sources node)
add_library(rankenv_node STATIC ${sources})
target_link_libraries(rankenv_node PUBLIC rankenv_proto PkgConfig::HWLOC)

# Where protobuf-c has no archive, ours takes its name; codec/field.h says why. It lies beside a link
# to the shared library, which the linker prefers for every program that isn't static.
add_library(rankenv_codec STATIC EXCLUDE_FROM_ALL codec/pack.c codec/unpack.c)
target_include_directories(rankenv_codec SYSTEM PRIVATE ${PROTOBUF_C_INCLUDE_DIRS})
set(codec_folder ${CMAKE_CURRENT_BINARY_DIR}/codec)
set_target_properties(rankenv_codec PROPERTIES
  OUTPUT_NAME protobuf-c ARCHIVE_OUTPUT_DIRECTORY ${codec_folder})
if(NOT PROTOBUF_C_ARCHIVE)
  file(MAKE_DIRECTORY ${codec_folder})
  file(CREATE_LINK ${PROTOBUF_C_LINK_LIBRARIES} ${codec_folder}/libprotobuf-c.so SYMBOLIC)
  # As an option, because a link directory would also go into the RPATH.
  target_link_options(rankenv_proto INTERFACE -L${codec_folder})
  set_property(TARGET rankenv_proto PROPERTY INTERFACE_LINK_DEPENDS $<TARGET_FILE:rankenv_codec>)
  add_dependencies(rankenv_proto rankenv_codec)
endif()
