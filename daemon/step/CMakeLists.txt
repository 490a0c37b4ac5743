# Nothing refers to the gate's accept(), so the linker would never take it from a library.
set(gate ${CMAKE_CURRENT_SOURCE_DIR}/pmix/pmix_gate.c)

rankenv_sources(sources base overlay job stdio kvs pmix pmi ranks)
list(REMOVE_ITEM sources ${gate})
add_library(rankenv_step STATIC ${sources} driver.c)
target_link_libraries(rankenv_step PUBLIC
  rankenv_node PkgConfig::UV PkgConfig::PMIX Threads::Threads)

add_executable(rankenv-step main.c ${gate})
target_link_libraries(rankenv-step rankenv_step)
rankenv_program(rankenv-step libexec/rankenv)
