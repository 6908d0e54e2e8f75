cmake_minimum_required(VERSION 3.18...4.0)
project(neat_bridge_check LANGUAGES CXX)

add_subdirectory(.. kernels)
add_executable(check check.cpp)
target_link_libraries(check PRIVATE neat_kernels)
