rankenv_sources(sources common launchers)
add_library(rankenv_client STATIC ${sources})
target_link_libraries(rankenv_client PUBLIC rankenv_proto)

add_subdirectory(rank)
add_subdirectory(lib)
add_subdirectory(completion)

rankenv_sources(sources cli cli/launch cli/via cli/doctor)
add_executable(rankenv ${sources})
target_link_libraries(rankenv rankenv_rank PkgConfig::UV PkgConfig::JANSSON)
rankenv_program(rankenv bin)

file(GLOB presets CONFIGURE_DEPENDS presets/*.env)
rankenv_data(share/rankenv/presets ${presets})

file(GLOB python CONFIGURE_DEPENDS integrations/rankenv/*.py integrations/rankenv/py.typed)
rankenv_data(share/rankenv/python/rankenv ${python})
