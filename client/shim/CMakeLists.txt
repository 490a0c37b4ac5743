add_executable(shim-tables tables.c)
target_link_libraries(shim-tables rankenv_client)
add_custom_command(OUTPUT launchers.c COMMAND shim-tables > launchers.c DEPENDS shim-tables)

add_library(rankenv-shim MODULE call.c libc.c load.c launchers.c ../launchers/openmpi/shim.c
            ../launchers/hydra/shim.c ${PROJECT_SOURCE_DIR}/proto/util/preload.c)
set_target_properties(rankenv-shim PROPERTIES PREFIX "")
target_include_directories(rankenv-shim SYSTEM PRIVATE ${PMIX_INCLUDE_DIRS})
if(SLURM_ABI)
  target_sources(rankenv-shim PRIVATE ../launchers/slurm/shim.c)
  target_compile_definitions(rankenv-shim PRIVATE SLURM_ABI=${SLURM_ABI})
  target_include_directories(rankenv-shim SYSTEM PRIVATE ${SLURM_INCLUDE_DIR})
endif()

add_library(shim-libdl SHARED libdl.c)
set_target_properties(shim-libdl PROPERTIES NO_SONAME ON C_VISIBILITY_PRESET default)
target_compile_options(shim-libdl PRIVATE -fno-sanitize=all)
target_link_options(shim-libdl PRIVATE -fno-sanitize=all LINKER:-soname,libdl.so.2)
target_link_libraries(rankenv-shim $<TARGET_FILE:shim-libdl>)
add_dependencies(rankenv-shim shim-libdl)
set_target_properties(rankenv-shim PROPERTIES SKIP_BUILD_RPATH ON INSTALL_RPATH_USE_LINK_PATH OFF)

# It is loaded into programs that have no sanitizer runtime. Its symbols are bound at once, because
# the loader's lock may be held at a fork.
target_compile_options(rankenv-shim PRIVATE -fno-sanitize=all -U_FORTIFY_SOURCE)
target_link_options(rankenv-shim PRIVATE -fno-sanitize=all -Wl,-z,now)
rankenv_program(rankenv-shim libexec/rankenv)
