add_executable(rankenv-place main.c stand_ins.c)
target_link_libraries(rankenv-place rankenv_node)
rankenv_program(rankenv-place libexec/rankenv)
