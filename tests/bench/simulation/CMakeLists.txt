add_executable(bench_simulation simulation.c events.c)
rankenv_test_libraries(bench_simulation)
