# Nothing refers to the gate's accept(), so the linker would never take it from a library.
set(gate ${CMAKE_CURRENT_SOURCE_DIR}/pmix/pmix_gate.c)

rankenv_sources(sources base overlay job stdio kvs pmix pmi ranks)
list(REMOVE_ITEM sources ${gate})
add_library(rankenv_step STATIC ${sources} driver.c)
target_link_libraries(rankenv_step PUBLIC rankenv_node PkgConfig::UV Threads::Threads)
# libpmix is loaded only when a rank calls it. It is named here for its headers and its RPATH.
target_link_libraries(rankenv_step PUBLIC -Wl,--as-needed PkgConfig::PMIX)

add_executable(rankenv-step main.c ${gate})
target_link_libraries(rankenv-step rankenv_step)
target_link_options(rankenv-step PRIVATE -Wl,--dynamic-list=${CMAKE_CURRENT_SOURCE_DIR}/exported.txt)
rankenv_program(rankenv-step libexec/rankenv)
