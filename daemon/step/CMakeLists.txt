rankenv_sources(sources . base overlay job stdio kvs pmix pmi ranks)
add_executable(rankenv-step ${sources})
target_link_libraries(rankenv-step
  rankenv_proto PkgConfig::UV PkgConfig::PMIX PkgConfig::HWLOC Threads::Threads)
# Where libpmix was found is recorded as a RUNPATH, which LD_LIBRARY_PATH overrides.
set_target_properties(rankenv-step PROPERTIES INSTALL_RPATH_USE_LINK_PATH ON)
rankenv_program(rankenv-step libexec/rankenv)
