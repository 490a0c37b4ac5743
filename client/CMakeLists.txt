# A launcher's folder also has its part of the CLI (via.c) and of the shim (shim.c).
file(GLOB launchers CONFIGURE_DEPENDS launchers/*.c launchers/*/*.c)
file(GLOB launchers_via CONFIGURE_DEPENDS launchers/*/via.c)
list(FILTER launchers EXCLUDE REGEX "/(pmix_facts|shim|via)\\.c$")

rankenv_sources(sources rules rpc inject)
add_library(rankenv_client STATIC ${sources} ${launchers})
target_link_libraries(rankenv_client PUBLIC rankenv_proto Threads::Threads)

add_subdirectory(exec)
add_subdirectory(launchers/slurm/spank)
add_subdirectory(shim)
add_subdirectory(lib)
add_subdirectory(completion)
add_subdirectory(backend/adapt)

rankenv_sources(sources backend cli cli/launch cli/doctor cli/record)
add_executable(rankenv ${sources} ${launchers_via})
if(UV_ARCHIVE AND JANSSON_ARCHIVE AND NOT RANKENV_SANITIZE)
  # Static where it can be: every launch waits for it, and behind jsrun or PALS every rank runs it.
  target_include_directories(rankenv SYSTEM PRIVATE ${UV_INCLUDE_DIRS} ${JANSSON_INCLUDE_DIRS})
  target_link_libraries(rankenv rankenv_client rankenv_proto ${UV_ARCHIVE}
                        ${JANSSON_ARCHIVE} -pthread ${CMAKE_DL_LIBS} -static)
  # Parts of libuv that we never call name these, which can't work in a static program.
  foreach(name getpwuid_r getgrgid_r)
    target_link_options(rankenv PRIVATE LINKER:--wrap=${name},--defsym=__wrap_${name}=abort)
  endforeach()
else()
  target_link_libraries(rankenv rankenv_client PkgConfig::UV PkgConfig::JANSSON)
endif()
rankenv_program(rankenv bin)

file(GLOB presets CONFIGURE_DEPENDS presets/*.env)
rankenv_data(share/rankenv/presets ${presets})

file(GLOB python CONFIGURE_DEPENDS integrations/rankenv/*.py integrations/rankenv/py.typed)
rankenv_data(share/rankenv/python/rankenv ${python})
