cmake_minimum_required(VERSION 3.22)
project(procpool VERSION 2.0.0 LANGUAGES CXX
        DESCRIPTION "Keeps warm copies of any program and lends them to callers")

option(PROCPOOL_TESTS "Build the tests, which need doctest and RapidCheck" OFF)
option(PROCPOOL_WERROR "Treat warnings as errors" OFF)
option(PROCPOOL_STATIC "Make one file that runs on any Linux, as tools/release does" OFF)
set(PROCPOOL_SANITIZE "" CACHE STRING "Sanitizers, as for -fsanitize=")

if(NOT CMAKE_BUILD_TYPE)
    set(CMAKE_BUILD_TYPE Release CACHE STRING "" FORCE)
endif()
set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_EXTENSIONS OFF)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)

include(GNUInstallDirs)
find_package(Threads REQUIRED)
if(PROCPOOL_STATIC)
    set(CMAKE_FIND_LIBRARY_SUFFIXES .a)
    # Debian has no archive of these two, but their headers hold all their code.
    add_compile_definitions(PROCPOOL_STATIC FMT_HEADER_ONLY)
    add_library(fmt::fmt INTERFACE IMPORTED)
    add_library(tomlplusplus::tomlplusplus INTERFACE IMPORTED)
else()
    find_package(fmt REQUIRED)
    find_package(tomlplusplus REQUIRED)
endif()
find_package(nlohmann_json REQUIRED)
find_path(BEAST_INCLUDE_DIR boost/beast/http/basic_parser.hpp REQUIRED)
find_path(CLI11_INCLUDE_DIR CLI/CLI.hpp REQUIRED)
find_path(LIBUV_INCLUDE_DIR uv.h REQUIRED)
find_library(LIBUV_LIBRARY NAMES uv uv_a REQUIRED)
find_path(SECCOMP_INCLUDE_DIR seccomp.h REQUIRED)
find_library(SECCOMP_LIBRARY seccomp REQUIRED)
find_path(XXHASH_INCLUDE_DIR xxhash.h REQUIRED)
find_path(SQLITE_INCLUDE_DIR sqlite3.h REQUIRED)
# Static where there is the choice, so that `procpool call` has no more to load.
find_library(SQLITE_LIBRARY NAMES libsqlite3.a sqlite3 REQUIRED)

add_compile_options(-Wall -Wextra -Wpedantic -Wshadow -Wconversion -Wno-sign-conversion
                    $<$<BOOL:${PROCPOOL_WERROR}>:-Werror>)
# GCC 12 sees an overlap in any "text" + std::string at -O3 (its bug 105329).
add_compile_options($<$<CXX_COMPILER_ID:GNU>:-Wno-restrict>)
# A call runs with caches that a switch of process has just emptied, so small code is quick code.
add_compile_options($<$<CONFIG:Release>:-O2> -fno-plt)
include_directories(src)

# Made before the sanitizers are turned on, since they cannot be linked statically.
add_executable(procpool-launcher src/embedded/launcher_main_linux.cpp)
target_compile_options(procpool-launcher PRIVATE -fno-exceptions)
target_link_options(procpool-launcher PRIVATE -static -s -Wl,--gc-sections)

# These run inside other people's programs, so they too have no sanitizer. They are linked with no C
# library, so they name no version, and take whichever the program has. Before glibc 2.34, dlsym is
# in libdl.
foreach(name shim standins)
    file(GLOB sources CONFIGURE_DEPENDS src/embedded/${name}/*.cpp)
    add_library(procpool-${name} MODULE ${sources})
    target_compile_options(procpool-${name} PRIVATE -fno-exceptions -fvisibility=hidden
                           -fvisibility-inlines-hidden -U_GLIBCXX_ASSERTIONS -U_FORTIFY_SOURCE)
    target_link_options(procpool-${name} PRIVATE -nostdlib -s -Wl,--no-as-needed,-z,now)
    target_link_libraries(procpool-${name} PRIVATE -l:libdl.so.2 gcc)
endforeach()
target_include_directories(procpool-shim PRIVATE ${PROJECT_BINARY_DIR}/generated)

if(PROCPOOL_SANITIZE)
    add_compile_options(-fsanitize=${PROCPOOL_SANITIZE} -fno-sanitize-recover=all)
    # This check needs a pipe of its own, and reports any object as bad once descriptors run out.
    add_compile_options(-fno-sanitize=vptr)
    add_compile_definitions(_GLIBCXX_ASSERTIONS)
    add_link_options(-fsanitize=${PROCPOOL_SANITIZE})
endif()

# Compiles each folder of a target as one unit. Most of a file's cost is its headers, so this makes
# the build, and clang-tidy, about three times quicker.
function(compile_by_folder target)
    set_target_properties(${target} PROPERTIES UNITY_BUILD ON UNITY_BUILD_MODE GROUP)
    get_target_property(sources ${target} SOURCES)
    foreach(source IN LISTS sources)
        get_filename_component(folder ${source} DIRECTORY)
        get_filename_component(folder "${folder}" NAME)
        set_source_files_properties(${source} PROPERTIES UNITY_GROUP "${folder}")
    endforeach()
endfunction()

# The public library. It needs only the standard library, so that it brings no other with it.
set(client_sources
    src/base/socket_path.cpp src/client/client.cpp src/client/connection.cpp
    src/protocol/error.cpp src/protocol/reply_reader.cpp src/protocol/resp_writer.cpp)
add_library(procpool-client STATIC ${client_sources})
target_include_directories(procpool-client PUBLIC $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/include>
                                                  $<INSTALL_INTERFACE:${CMAKE_INSTALL_INCLUDEDIR}>)
target_compile_features(procpool-client PUBLIC cxx_std_20)
set_target_properties(procpool-client PROPERTIES OUTPUT_NAME procpool EXPORT_NAME client
                                                 POSITION_INDEPENDENT_CODE ON)

# What runs without an event loop.
file(GLOB core_sources CONFIGURE_DEPENDS RELATIVE ${PROJECT_SOURCE_DIR}
     src/base/*.cpp src/pool/*.cpp src/protocol/*.cpp src/sandbox/*.cpp src/config/*.cpp)
list(REMOVE_ITEM core_sources ${client_sources})
add_library(procpool-core STATIC ${core_sources})
target_include_directories(procpool-core PRIVATE ${PROJECT_BINARY_DIR}/generated)
target_include_directories(procpool-core SYSTEM PRIVATE ${SECCOMP_INCLUDE_DIR})
target_link_libraries(procpool-core PUBLIC procpool-client fmt::fmt
                                    PRIVATE tomlplusplus::tomlplusplus ${SECCOMP_LIBRARY})

# Makes generated/FOLDER.inc, with a {name, text} for each file of src/embedded/FOLDER.
function(embed folder name_part)
    file(GLOB files CONFIGURE_DEPENDS src/embedded/${folder}/*.*)
    set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${files})
    foreach(file IN LISTS files)
        get_filename_component(name ${file} ${name_part})
        file(READ ${file} text)
        string(APPEND entries "{\"${name}\", R\"embedded(${text})embedded\"},\n")
    endforeach()
    file(CONFIGURE OUTPUT generated/${folder}.inc CONTENT "@entries@" @ONLY)
endfunction()
embed(helpers NAME)
embed(presets NAME_WE)
embed(runners NAME)

# What runs on the event loop.
file(GLOB server_sources CONFIGURE_DEPENDS src/io/*.cpp src/worker/*.cpp src/worker/*/*.cpp
     src/sqlite/*.cpp src/lending/*.cpp src/lending/*/*.cpp
     src/resp/*.cpp src/http/*.cpp src/gateway/*.cpp src/supervisor/*.cpp)
add_library(procpool-server STATIC ${server_sources})
target_compile_definitions(procpool-server PUBLIC PROCPOOL_VERSION="${PROJECT_VERSION}")
target_include_directories(procpool-server SYSTEM PUBLIC ${LIBUV_INCLUDE_DIR} ${SQLITE_INCLUDE_DIR}
                                                  PRIVATE ${BEAST_INCLUDE_DIR} ${XXHASH_INCLUDE_DIR}
                                                          ${SECCOMP_INCLUDE_DIR})
target_link_libraries(procpool-server PUBLIC procpool-core ${LIBUV_LIBRARY} Threads::Threads
                                             ${SQLITE_LIBRARY} ${CMAKE_DL_LIBS}
                                      PRIVATE nlohmann_json::nlohmann_json)
# Only these files need Beast.
set_source_files_properties(src/http/request_reader.cpp src/gateway/exchange.cpp
                            PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON)

file(GLOB_RECURSE cli_sources CONFIGURE_DEPENDS src/cli/*.cpp)
add_executable(procpool ${cli_sources})
target_include_directories(procpool SYSTEM PRIVATE ${CLI11_INCLUDE_DIR} ${XXHASH_INCLUDE_DIR})
target_link_libraries(procpool PRIVATE procpool-server)
if(PROCPOOL_STATIC)
    target_link_options(procpool PRIVATE -static-pie -s -Wl,--gc-sections)
endif()
set(launcher_file ${PROJECT_BINARY_DIR}/procpool-launcher)
set(shim_file ${PROJECT_BINARY_DIR}/libprocpool-shim.so)
set(standins_file ${PROJECT_BINARY_DIR}/libprocpool-standins.so)
set_source_files_properties(src/worker/launching/launcher_linux.cpp PROPERTIES
    COMPILE_DEFINITIONS
        "LAUNCHER_FILE=\"${launcher_file}\";SHIM_FILE=\"${shim_file}\";STANDINS_FILE=\"${standins_file}\""
    COMPILE_OPTIONS -fno-lto  # Which would part the assembly from the code that uses it.
    OBJECT_DEPENDS "${launcher_file};${shim_file};${standins_file}")
add_dependencies(procpool-server procpool-launcher procpool-shim procpool-standins)

foreach(target procpool-core procpool-server procpool)
    compile_by_folder(${target})
endforeach()

# A call passes through many small files. The public library is left out, to suit any compiler.
include(CheckIPOSupported)
check_ipo_supported(RESULT can_optimize_across_files)
set_target_properties(procpool procpool-server procpool-core PROPERTIES
    INTERPROCEDURAL_OPTIMIZATION_RELEASE ${can_optimize_across_files})

if(PROCPOOL_TESTS)
    add_subdirectory(tests)
endif()

include(tools/packaging/install.cmake)
