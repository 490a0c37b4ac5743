add_executable(bench_maps maps.c)
rankenv_test_libraries(bench_maps)
target_link_libraries(bench_maps PkgConfig::JANSSON)
add_subdirectory(simulation)
