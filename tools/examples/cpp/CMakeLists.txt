cmake_minimum_required(VERSION 3.20)
project(procpool-example LANGUAGES CXX)

find_package(procpool REQUIRED)

add_executable(client client.cpp)
target_link_libraries(client PRIVATE procpool::client)
