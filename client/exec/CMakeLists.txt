add_executable(rankenv-exec main.c intercept.c)
target_link_libraries(rankenv-exec rankenv_client)
if(NOT RANKENV_SANITIZE)
  # Static, so that it starts fast and the user's LD_* variables don't touch it.
  target_link_options(rankenv-exec PRIVATE -static)
endif()
rankenv_program(rankenv-exec libexec/rankenv)
rankenv_symlink(libexec/rankenv/rankenv-prolog rankenv-exec)
rankenv_symlink(libexec/rankenv/rankenv-enter rankenv-exec)
# Containers mount the helpers here; see client/launchers/containers/container.c.
file(MAKE_DIRECTORY ${PROJECT_BINARY_DIR}/libexec/rankenv/empty-prefix/libexec/rankenv)
install(DIRECTORY DESTINATION libexec/rankenv/empty-prefix/libexec/rankenv)
# A folder each, so that PATH shows only those that are needed.
foreach(name pdsh ssh)
  rankenv_symlink(libexec/rankenv/wrappers/${name}/${name} ../../rankenv-exec)
endforeach()
configure_file(../launchers/slurm/rankenv-scancel ${PROJECT_BINARY_DIR}/libexec/rankenv COPYONLY)
install(PROGRAMS ../launchers/slurm/rankenv-scancel DESTINATION libexec/rankenv)
rankenv_data(libexec/rankenv ../rules/source.bash ../launchers/containers/enroot-rc)
rankenv_data(libexec/rankenv/flux ../launchers/flux/rankenv.lua
             ../launchers/flux/rankenv_env.py)

add_executable(rankenv-facts ../launchers/openmpi/pmix_facts.c)
target_link_libraries(rankenv-facts rankenv_proto PkgConfig::PMIX)
rankenv_program(rankenv-facts libexec/rankenv)
