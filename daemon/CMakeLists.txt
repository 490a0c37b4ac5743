add_subdirectory(step)
