if(NOT SLURM_INCLUDE_DIR)
  return()
endif()

add_library(rankenv-spank MODULE plugin.c)
set_target_properties(rankenv-spank PROPERTIES PREFIX "" C_VISIBILITY_PRESET default)
target_include_directories(rankenv-spank SYSTEM PRIVATE ${SLURM_INCLUDE_DIR})
target_link_libraries(rankenv-spank ${CMAKE_DL_LIBS})
# It is loaded into Slurm's programs, which have no sanitizer runtime.
target_compile_options(rankenv-spank PRIVATE -fno-sanitize=all)
target_link_options(rankenv-spank PRIVATE -fno-sanitize=all)
rankenv_program(rankenv-spank libexec/rankenv)

add_executable(rankenv-slurm helper.c)
# It runs for every task, so it is static where it can be.
if(JANSSON_ARCHIVE AND NOT RANKENV_SANITIZE)
  target_link_libraries(rankenv-slurm rankenv_client rankenv_proto ${JANSSON_ARCHIVE} -static)
else()
  target_link_libraries(rankenv-slurm rankenv_client PkgConfig::JANSSON)
endif()
rankenv_program(rankenv-slurm libexec/rankenv)
