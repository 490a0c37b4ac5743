add_executable(shim-tables tables.c)
target_link_libraries(shim-tables rankenv_client)
add_custom_command(OUTPUT launchers.c COMMAND shim-tables > launchers.c DEPENDS shim-tables)

add_library(rankenv-shim MODULE call.c libc.c start.c launchers.c ../launchers/openmpi/shim.c
            ${PROJECT_SOURCE_DIR}/proto/base/preload.c)
set_target_properties(rankenv-shim PROPERTIES PREFIX "")
target_include_directories(rankenv-shim SYSTEM PRIVATE ${PMIX_INCLUDE_DIRS})
if(SLURM_ABI)
  target_sources(rankenv-shim PRIVATE ../launchers/slurm/shim.c)
  target_compile_definitions(rankenv-shim PRIVATE SLURM_ABI=${SLURM_ABI})
  target_include_directories(rankenv-shim SYSTEM PRIVATE ${SLURM_INCLUDE_DIR})
endif()

# It must load under glibc 2.17, which has dlsym in libdl, in the architecture's first version.
set(libdl_version_x86_64 GLIBC_2.2.5)
set(libdl_version_aarch64 GLIBC_2.17)
set(libdl_version_ppc64le GLIBC_2.17)
if(libdl_version_${CMAKE_SYSTEM_PROCESSOR})
  target_compile_definitions(rankenv-shim PRIVATE
    SHIM_LIBDL_VERSION="${libdl_version_${CMAKE_SYSTEM_PROCESSOR}}")
endif()
target_link_libraries(rankenv-shim -Wl,--push-state,--no-as-needed,-l:libdl.so.2,--pop-state)

# It is loaded into programs that have no sanitizer runtime. Its symbols are bound at once, because
# the loader's lock may be held at a fork.
target_compile_options(rankenv-shim PRIVATE -fno-sanitize=all -U_FORTIFY_SOURCE)
target_link_options(rankenv-shim PRIVATE -fno-sanitize=all -Wl,-z,now)
rankenv_program(rankenv-shim libexec/rankenv)
