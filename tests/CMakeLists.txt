find_package(doctest REQUIRED)
find_package(rapidcheck REQUIRED)

file(GLOB unit_sources CONFIGURE_DEPENDS unit/*.cpp)
add_executable(unit-tests ${unit_sources} ../src/cli/map/job_queue.cpp)
target_compile_definitions(unit-tests PRIVATE PROCPOOL_BINARY="$<TARGET_FILE:procpool>"
                                              FUZZ_SEEDS="${CMAKE_CURRENT_SOURCE_DIR}/fuzz/seeds")
target_include_directories(unit-tests PRIVATE .)
target_link_libraries(unit-tests PRIVATE procpool-server doctest::doctest)
add_dependencies(unit-tests procpool)
compile_by_folder(unit-tests)
set_source_files_properties(unit/main.cpp PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON)

file(GLOB property_sources CONFIGURE_DEPENDS property/*.cpp)
add_executable(pool-property ${property_sources})
target_link_libraries(pool-property PRIVATE procpool-core rapidcheck)
compile_by_folder(pool-property)

# The same checks run under libFuzzer, and in the unit tests on seeds and random bytes.
set(fuzz_targets fuzz/targets.cpp fuzz/http.cpp fuzz/form.cpp fuzz/gateway.cpp)
target_sources(unit-tests PRIVATE ${fuzz_targets})
if(PROCPOOL_SANITIZE MATCHES fuzzer)
    add_executable(fuzzer fuzz/main.cpp ${fuzz_targets})
    target_link_libraries(fuzzer PRIVATE procpool-server)
    target_link_options(fuzzer PRIVATE -fsanitize=fuzzer)
endif()
