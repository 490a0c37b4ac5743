if(NOT SPANK_INCLUDE_DIR)
  return()
endif()

add_library(rankenv-spank MODULE plugin.c)
set_target_properties(rankenv-spank PROPERTIES PREFIX "" C_VISIBILITY_PRESET default)
# It uses names from our headers, and none of our code.
add_dependencies(rankenv-spank rankenv_proto)
target_include_directories(rankenv-spank SYSTEM PRIVATE ${SPANK_INCLUDE_DIR}
                           $<TARGET_PROPERTY:rankenv_proto,INTERFACE_INCLUDE_DIRECTORIES>)
target_link_libraries(rankenv-spank ${CMAKE_DL_LIBS})
# It is loaded into Slurm's programs, which have no sanitizer runtime.
target_compile_options(rankenv-spank PRIVATE -fno-sanitize=all)
target_link_options(rankenv-spank PRIVATE -fno-sanitize=all)
rankenv_program(rankenv-spank libexec/rankenv)

add_executable(rankenv-slurm helper.c)
target_link_libraries(rankenv-slurm rankenv_rank PkgConfig::JANSSON)
rankenv_program(rankenv-slurm libexec/rankenv)
