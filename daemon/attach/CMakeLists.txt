add_executable(rankenv-pmix main.c)
target_link_libraries(rankenv-pmix rankenv_proto PkgConfig::PMIX Threads::Threads)
# The daemon chooses a libpmix with LD_LIBRARY_PATH, which overrides a RUNPATH but not an RPATH.
target_link_options(rankenv-pmix PRIVATE -Wl,--enable-new-dtags)
rankenv_program(rankenv-pmix libexec/rankenv)
