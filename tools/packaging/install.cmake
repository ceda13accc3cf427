# What `cmake --install` installs, and the .deb that `cpack` makes of it.
include(CMakePackageConfigHelpers)

set(staged ${PROJECT_BINARY_DIR}/packaging)

install(TARGETS procpool)
install(FILES ${CMAKE_CURRENT_LIST_DIR}/procpool.service ${CMAKE_CURRENT_LIST_DIR}/procpool.socket
        DESTINATION lib/systemd/system)

# ---- The client library

install(TARGETS procpool-client EXPORT procpool)
install(DIRECTORY include/procpool TYPE INCLUDE)

# The library depends on no other, so its exported target is the whole of its package file.
set(package_directory ${CMAKE_INSTALL_LIBDIR}/cmake/procpool)
install(EXPORT procpool NAMESPACE procpool:: FILE procpoolConfig.cmake
        DESTINATION ${package_directory})
write_basic_package_version_file(${staged}/procpoolConfigVersion.cmake
                                 COMPATIBILITY SameMajorVersion)
install(FILES ${staged}/procpoolConfigVersion.cmake DESTINATION ${package_directory})

file(RELATIVE_PATH libraries_to_headers
     ${CMAKE_INSTALL_FULL_LIBDIR} ${CMAKE_INSTALL_FULL_INCLUDEDIR})
configure_file(${CMAKE_CURRENT_LIST_DIR}/procpool.pc.in ${staged}/procpool.pc @ONLY)
install(FILES ${staged}/procpool.pc DESTINATION ${CMAKE_INSTALL_LIBDIR}/pkgconfig)

# ---- Documents

foreach(section 1 3 5 7)
    file(GLOB pages CONFIGURE_DEPENDS man/*.${section})
    install(FILES ${pages} DESTINATION ${CMAKE_INSTALL_MANDIR}/man${section})
endforeach()

# In the same places relative to each other as in the source, so that their links work.
file(GLOB guides CONFIGURE_DEPENDS docs/*.md docs/*.svg)
install(FILES README.md CHANGELOG.md TYPE DOC OPTIONAL)
install(FILES ${guides} DESTINATION ${CMAKE_INSTALL_DOCDIR}/docs)
install(DIRECTORY tools/examples DESTINATION ${CMAKE_INSTALL_DOCDIR}/tools
        OPTIONAL USE_SOURCE_PERMISSIONS REGEX "/(node_modules|__pycache__|build)$" EXCLUDE)

# ---- Completions

function(install_completion shell directory name)
    add_custom_command(OUTPUT ${staged}/${name} DEPENDS procpool
                       COMMAND procpool completion ${shell} > ${staged}/${name} VERBATIM)
    add_custom_target(procpool-completion-${shell} ALL DEPENDS ${staged}/${name})
    install(FILES ${staged}/${name} DESTINATION ${CMAKE_INSTALL_DATADIR}/${directory})
endfunction()

# The program prints them, so it must be able to run here.
if(NOT CMAKE_CROSSCOMPILING OR CMAKE_CROSSCOMPILING_EMULATOR)
    install_completion(bash bash-completion/completions procpool)
    install_completion(zsh zsh/site-functions _procpool)
    install_completion(fish fish/vendor_completions.d procpool.fish)
endif()

# ---- The .deb

set(CPACK_GENERATOR DEB)
set(CPACK_VERBATIM_VARIABLES ON)
set(CPACK_STRIP_FILES ON)
set(CPACK_PRE_BUILD_SCRIPTS ${CMAKE_CURRENT_LIST_DIR}/debian_layout.cmake)
set(CPACK_PACKAGE_DESCRIPTION
    "procpool is for a program that is slow to start, single-threaded or apt to
crash, and has many callers. It keeps a pool of copies running, and lends each
to one caller at a time. Any Redis library is a client; one for C++ is included.")
set(CPACK_DEBIAN_FILE_NAME DEB-DEFAULT)
set(CPACK_DEBIAN_PACKAGE_MAINTAINER "procpool maintainers")
set(CPACK_DEBIAN_PACKAGE_SECTION utils)
set(CPACK_DEBIAN_PACKAGE_SHLIBDEPS ON)
include(CPack)
