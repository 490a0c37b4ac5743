# What the CLI shares with the helper: it too starts launchers and single processes.
add_library(rankenv_rank STATIC flux_task.c prolog.c srun_task.c start.c wrap.c)
target_link_libraries(rankenv_rank PUBLIC rankenv_client)

add_executable(rankenv-exec main.c)
target_link_libraries(rankenv-exec rankenv_rank)
if(NOT RANKENV_SANITIZE)
  # Static, so that it starts fast and the user's LD_* variables don't touch it.
  target_link_options(rankenv-exec PRIVATE -static)
endif()
rankenv_program(rankenv-exec libexec/rankenv)
rankenv_symlink(libexec/rankenv/rankenv-prolog rankenv-exec)
# A folder each, so that PATH shows only those that are installed.
foreach(name srun prun mpiexec mpirun mpiexec.hydra mpiexec.mpich mpirun.mpich ssh torchrun)
  rankenv_symlink(libexec/rankenv/wrappers/${name}/${name} ../../rankenv-exec)
endforeach()
configure_file(rankenv-scancel ${PROJECT_BINARY_DIR}/libexec/rankenv COPYONLY)
install(PROGRAMS rankenv-scancel DESTINATION libexec/rankenv)
rankenv_data(libexec/rankenv/flux rankenv.lua)

add_executable(rankenv-facts pmix_facts.c)
target_link_libraries(rankenv-facts rankenv_proto PkgConfig::PMIX)
rankenv_program(rankenv-facts libexec/rankenv)

add_subdirectory(shim)
add_subdirectory(spank)
