cmake_minimum_required(VERSION 3.20)
project(minirun C)

find_package(rankenv 0.1 REQUIRED)
add_executable(minirun minirun.c)
target_link_libraries(minirun rankenv::rankenv)
